//! The hub's HTTP interface. The hub's own Rust client cannot resume a download.
//!
//! Every file comes by plain HTTP, which the hub also offers for those that it keeps in Xet
//! storage, so a download counts as stalled only when no byte arrives.

use std::time::Duration;

use anyhow::{Context, anyhow};
use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderMap, HeaderValue, RANGE};
use reqwest::redirect::Policy;
use reqwest::{Response, StatusCode, Url};

use super::retry::Failure;
use super::{environment, is_plain};

const MOST_REDIRECTS: usize = 10;

pub(super) struct Client {
    endpoint: Url,
    /// Follows no redirect by itself.
    asking: reqwest::Client,
    fetching: reqwest::Client,
}

/// What the hub says of a file.
#[derive(Clone)]
pub(super) struct Remote {
    pub(super) commit: String,
    /// Names the content, in the cache too.
    pub(super) etag: String,
    pub(super) size: Option<u64>,
    /// Known for large files.
    pub(super) sha256: Option<String>,
}

impl Client {
    pub(super) fn new() -> anyhow::Result<Self> {
        let mut headers =
            HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))]);
        // reqwest drops this header at a redirect to another host.
        if let Some(token) = environment::token() {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                .context("HF_TOKEN must be the token alone, on one line")?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let client = |redirects| {
            reqwest::Client::builder()
                .user_agent(concat!("weir-engine/", env!("CARGO_PKG_VERSION")))
                .default_headers(headers.clone())
                .redirect(redirects)
                .read_timeout(environment::patience())
                // HTTP/2 would put every shard on one connection.
                .http1_only()
                .build()
        };
        Ok(Self {
            endpoint: environment::endpoint()?,
            asking: client(Policy::none())?,
            fetching: client(Policy::limited(MOST_REDIRECTS))?,
        })
    }

    pub(super) fn url(&self, owner: &str, name: &str, revision: &str, file: &str) -> Url {
        let mut url = self.endpoint.clone();
        url.path_segments_mut()
            .expect("an HTTP address has a path")
            .pop_if_empty()
            .extend([owner, name, "resolve", revision])
            .extend(file.split('/'));
        url
    }

    /// Follows a renamed repository, but not a redirect to storage, whose answer would lack the
    /// hub's headers. As in the Python client, the first kind is told by its relative address.
    async fn head(&self, mut url: Url) -> Result<Response, Failure> {
        for _ in 0..MOST_REDIRECTS {
            let response = self.asking.head(url.clone()).send().await?;
            let location =
                header(response.headers(), "location").filter(|to| Url::parse(to).is_err());
            match location.and_then(|to| url.join(to).ok()).filter(|to| to.origin() == url.origin())
            {
                Some(to) if response.status().is_redirection() => url = to,
                _ => return Ok(response),
            }
        }
        Err(Failure::Permanent(anyhow!("the hub redirects in a circle; check HF_ENDPOINT")))
    }

    /// None if there is no such file.
    pub(super) async fn describe(&self, url: &Url) -> Result<Option<Remote>, Failure> {
        let response = self.head(url.clone()).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let response = accepted(response)?;
        let text = |name| header(response.headers(), name);
        let tag = |name| Some(text(name)?.trim_start_matches("W/").trim_matches('"'));
        // Both become names in the cache.
        let name = |value: Option<&str>, what: &str| {
            value.filter(|value| is_plain(value)).map(str::to_owned).ok_or_else(|| {
                Failure::Transient(anyhow!("the answer has no usable {what}; check HF_ENDPOINT"))
            })
        };
        let own_size = text("content-length").filter(|_| response.status().is_success());
        Ok(Some(Remote {
            commit: name(text("x-repo-commit"), "X-Repo-Commit")?,
            etag: name(tag("x-linked-etag").or(tag("etag")), "ETag")?,
            size: text("x-linked-size").or(own_size).and_then(|size| size.parse().ok()),
            sha256: tag("x-linked-etag").filter(|tag| tag.len() == 64).map(str::to_lowercase),
        }))
    }

    /// The file from `offset` on, or from its start if the server ignores ranges. Returns
    /// where the body starts.
    pub(super) async fn fetch(&self, url: &Url, offset: u64) -> Result<(u64, Response), Failure> {
        let mut request = self.fetching.get(url.clone());
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        let response = accepted(request.send().await?)?;
        let range = header(response.headers(), "content-range").unwrap_or_default();
        match response.status() {
            StatusCode::OK => Ok((0, response)),
            StatusCode::PARTIAL_CONTENT if range.starts_with(&format!("bytes {offset}-")) => {
                Ok((offset, response))
            }
            status => Err(Failure::Transient(anyhow!("the hub answered {status} {range}"))),
        }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn accepted(response: Response) -> Result<Response, Failure> {
    match response.status() {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Failure::Permanent(anyhow!(
            "the hub refused access; check the name, and if the repository is gated or private, accept its terms and set HF_TOKEN"
        ))),
        StatusCode::TOO_MANY_REQUESTS => Err(Failure::RateLimited(until_reset(response.headers()))),
        _ => Ok(response.error_for_status()?),
    }
}

/// The hub sends `RateLimit: "resolvers";r=0;t=55`, and other servers `Retry-After: 55`.
fn until_reset(headers: &HeaderMap) -> Option<Duration> {
    let mut fields = header(headers, "ratelimit").unwrap_or_default().split([';', ',']);
    let reset = fields.find_map(|field| field.trim().strip_prefix("t="));
    reset.or(header(headers, "retry-after"))?.parse().ok().map(Duration::from_secs)
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::Transient(match error.is_timeout() {
            true => anyhow!("nothing arrived for {:?}", environment::patience()),
            // An address in storage is signed, and so stays out of the log.
            false => error.without_url().into(),
        })
    }
}
