//! Prometheus's HTTP API, read in pages.

use std::borrow::Cow;
use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, StatusCode, Url};
use serde::Deserialize;
use tokio::runtime::Runtime;
use weir_sim::history::{Labels, Series};

use super::period::Period;

/// Even at a scrape a second, a series then has fewer than Prometheus's 11,000 points.
const LONGEST_PAGE_SECONDS: i64 = 2 * 3600;
const SHORTEST_PAGE_SECONDS: i64 = 120;
const MOST_PAGE_BYTES: usize = 128 << 20;
/// Prometheus gives up on a query after two minutes, and says so.
const TIMEOUT: Duration = Duration::from_secs(150);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_QUOTE: usize = 300;

#[derive(clap::Args)]
#[group(id = "access")]
pub(super) struct Options {
    /// Sent as a bearer token
    #[arg(long, value_name = "TOKEN", env = "WEIR_PROMETHEUS_TOKEN", hide_env_values = true)]
    prometheus_token: Option<String>,
    /// A further header, such as 'X-Scope-OrgID: team'; repeat it for several
    #[arg(long, value_name = "NAME: VALUE", conflicts_with = "trace")]
    prometheus_header: Vec<String>,
    /// Trust these certificates, in place of the system's
    #[arg(long, value_name = "FILE.pem", conflicts_with = "trace")]
    prometheus_ca: Option<PathBuf>,
}

impl Options {
    fn headers(&self) -> anyhow::Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for header in &self.prometheus_header {
            let parsed = header.split_once(':').and_then(|(name, value)| {
                Some((name.trim().parse::<HeaderName>().ok()?, value.trim().parse().ok()?))
            });
            let (name, value) = parsed.context("write --prometheus-header as 'Name: value'")?;
            headers.append(name, value);
        }
        let token = self.prometheus_token.as_deref().map(str::trim);
        if let Some(token) = token.filter(|token| !token.is_empty()) {
            let value = HeaderValue::from_str(&format!("Bearer {token}"));
            headers.insert(AUTHORIZATION, value.context("the token must be one line of text")?);
        }
        Ok(headers)
    }
}

pub(super) struct Prometheus {
    runtime: Runtime,
    http: reqwest::Client,
    root: Url,
    /// Every page may repeat a warning.
    last_warning: RefCell<String>,
}

/// A shorter page may succeed.
#[derive(Debug)]
struct ResponseTooLarge;

impl std::fmt::Display for ResponseTooLarge {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a query failed")
    }
}

#[derive(Deserialize)]
struct Answer<T> {
    data: T,
    /// A front end such as Thanos says here that part of the data is missing.
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
}

#[derive(Deserialize)]
struct Results<'a> {
    #[serde(borrow)]
    result: Vec<Stored<'a>>,
}

/// A range selector gives `values`, and any other query one `value`.
#[derive(Deserialize)]
struct Stored<'a> {
    metric: Labels,
    #[serde(default, borrow)]
    values: Vec<(f64, &'a str)>,
    value: Option<(f64, Cow<'a, str>)>,
}

impl Stored<'_> {
    fn series(self) -> Series {
        let single = self.value.as_ref().map(|(time, value)| (*time, &**value));
        let samples = self.values.into_iter().chain(single);
        let samples = samples.filter_map(|(time, value)| Some((time, value.parse().ok()?)));
        Series { labels: self.metric, samples: samples.collect() }
    }
}

impl Prometheus {
    pub(super) fn new(url: &str, options: &Options) -> anyhow::Result<Self> {
        let root = (Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https")))
            .context("--prometheus takes a URL, such as http://localhost:9090")?;
        // A redirect leads to a login page, and could take the headers to another host.
        let mut http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .default_headers(options.headers()?)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT);
        if let Some(path) = &options.prometheus_ca {
            let unreadable = || format!("cannot read certificates from {}", path.display());
            let pem = std::fs::read(path).with_context(unreadable)?;
            let certificates = Certificate::from_pem_bundle(&pem).with_context(unreadable)?;
            ensure!(!certificates.is_empty(), "{}: it has none in PEM form", unreadable());
            http = http.tls_certs_only(certificates);
        } else if root.scheme() == "http" {
            // Or the client would insist on root certificates, which a bare image lacks.
            http = http.tls_certs_only([]);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { runtime, http: http.build()?, root, last_warning: RefCell::default() })
    }

    /// The series that match, without their samples.
    pub(super) fn series(&self, selector: &str, period: Period) -> anyhow::Result<Vec<Series>> {
        let [start, end] = [period.from, period.until].map(|second| second.to_string());
        let body =
            self.get("series", &[("match[]", selector), ("start", &start), ("end", &end)])?;
        let found: Vec<Labels> = self.data(&body)?;
        Ok(found.into_iter().map(|labels| Series { labels, samples: Vec::new() }).collect())
    }

    /// Asks `query`, given a page's seconds, at the end of each page, oldest first. Pages are
    /// halved until the server's limits allow them.
    pub(super) fn pages(
        &self,
        mut left: Period,
        query: impl Fn(i64) -> String,
        mut take: impl FnMut(Vec<Series>, i64) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut longest = LONGEST_PAGE_SECONDS;
        while left.seconds() > 0 {
            // Pages of equal length, since a short last one might hold no two scrapes.
            let seconds = left.seconds() / ((left.seconds() - 1) / longest + 1);
            let end = (left.from + seconds).to_string();
            match self.get("query", &[("query", &query(seconds)), ("time", &end)]) {
                Err(error)
                    if error.is::<ResponseTooLarge>() && seconds / 2 >= SHORTEST_PAGE_SECONDS =>
                {
                    longest = seconds / 2;
                }
                body => {
                    let body = body?;
                    let Results { result } = self.data(&body)?;
                    take(result.into_iter().map(Stored::series).collect(), seconds)?;
                    left.from += seconds;
                }
            }
        }
        Ok(())
    }

    fn data<'a, T: Deserialize<'a>>(&self, body: &'a [u8]) -> anyhow::Result<T> {
        let Answer { data, warnings } = serde_json::from_slice(body).map_err(|_| {
            anyhow!(
                "{} does not answer as Prometheus does; give the URL above /api/v1",
                self.name()
            )
        })?;
        let warning = quote(&warnings.join("; "));
        if !warning.is_empty() && self.last_warning.replace(warning.clone()) != warning {
            eprintln!("warning: {} says: {warning}", self.name());
        }
        Ok(data)
    }

    fn get(&self, route: &str, parameters: &[(&str, &str)]) -> anyhow::Result<Vec<u8>> {
        let mut url = self.root.clone();
        let root = self.root.path().trim_end_matches('/').trim_end_matches("/api/v1");
        url.set_path(&format!("{root}/api/v1/{route}"));
        url.query_pairs_mut().extend_pairs(parameters);
        let fetched = self.runtime.block_on(self.fetch(url));
        fetched.with_context(|| format!("cannot read from {}", self.name()))
    }

    async fn fetch(&self, url: Url) -> anyhow::Result<Vec<u8>> {
        let mut response = self.http.get(url).send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&chunk);
            if body.len() > MOST_PAGE_BYTES {
                let error = anyhow!("its answer is over {} MiB", MOST_PAGE_BYTES >> 20);
                return Err(error.context(ResponseTooLarge));
            }
        }
        let status = response.status();
        if status.is_success() {
            return Ok(body);
        }
        let refusal = serde_json::from_slice(&body).ok();
        let reason =
            refusal.map_or(String::new(), |Refusal { error }| format!(": {}", quote(&error)));
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => bail!(
                "it answered {status}{reason}; set WEIR_PROMETHEUS_TOKEN to a token that may query it"
            ),
            StatusCode::UNPROCESSABLE_ENTITY
            | StatusCode::SERVICE_UNAVAILABLE
            | StatusCode::GATEWAY_TIMEOUT => {
                Err(anyhow!("it answered {status}{reason}").context(ResponseTooLarge))
            }
            _ if status == StatusCode::NOT_FOUND || status.is_redirection() => {
                bail!(
                    "it answered {status}; give the URL above /api/v1, and a token if it needs one"
                )
            }
            _ => bail!("it answered {status}{reason}"),
        }
    }

    /// Without a password or a query.
    fn name(&self) -> String {
        let path = self.root.path().trim_end_matches('/');
        format!("{}{path}", self.root.origin().ascii_serialization())
    }
}

fn unreachable(error: reqwest::Error) -> anyhow::Error {
    let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
    let fix = if cause.contains("certificate") { "; see --prometheus-ca" } else { "" };
    anyhow!("{cause}{fix}")
}

/// A server's words go to a terminal.
pub(super) fn quote(text: &str) -> String {
    text.chars().filter(|character| !character.is_control()).take(LONGEST_QUOTE).collect()
}
