//! Reads the scrapes that say what is exported.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use weir_check::{Code, Finding, Schema, Severity, read_bounded};
use weir_metrics::exposition::{self, Exposition};

use super::{Args, STANDARD_INPUT};

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// If a scrape cannot be read, no name is judged: that target may be the one that has it.
pub(super) fn read(args: &Args) -> (Schema, Vec<Finding>) {
    if args.metrics.is_empty() {
        return (args.engine.map(Schema::built_in).unwrap_or_default(), Vec::new());
    }
    let mut schema = Schema::default();
    let mut findings = Vec::new();
    for source in &args.metrics {
        findings.extend(read_scrape(source, args, &mut schema));
    }
    if findings.iter().any(|finding| finding.code == Code::Unreadable) {
        return (Schema::default(), findings);
    }
    args.engine.into_iter().for_each(|engine| schema.expect(engine));
    (schema, findings)
}

fn read_scrape(source: &str, args: &Args, schema: &mut Schema) -> Vec<Finding> {
    let url =
        reqwest::Url::parse(source).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let name = url.as_ref().map_or_else(|| source.to_owned(), without_secrets);
    let unreadable = |line, why: String| {
        vec![Finding::unreadable(&name, line, format!("cannot read the scrape: {why}"))]
    };
    let bytes = match url {
        Some(url) => fetch(url),
        None if source == STANDARD_INPUT => read_bounded(io::stdin()).map_err(Into::into),
        None if source.contains(':') && !Path::new(source).exists() => {
            return unreadable(
                1,
                "there is no such file, and a URL must start with http://".into(),
            );
        }
        None => File::open(source).and_then(read_bounded).map_err(Into::into),
    };
    let text = match &bytes {
        Ok(bytes) => weir_check::decode(bytes),
        Err(error) => return unreadable(1, format!("{error:#}")),
    };
    let scrape = match Exposition::parse(&text) {
        Ok(scrape) if scrape.families().is_empty() => {
            return unreadable(1, "it holds no metrics".into());
        }
        Ok(scrape) => scrape,
        Err(error) => return unreadable(error.line, error.message),
    };
    schema.add_scrape(&scrape);

    // Among several targets, only the engine's own is held to the engine's contract.
    let engine = args.engine.filter(|engine| args.metrics.len() == 1 || engine.made(&scrape));
    let mut findings =
        engine.map(|engine| weir_check::check_contract(&name, &scrape, engine)).unwrap_or_default();
    findings.extend(weir_check::check_scrape(&name, &scrape, engine, args.max_series));
    if args.cluster || !args.inputs.is_empty() {
        // The question is then about the files, where what they lack is an error already.
        let gaps = findings.iter_mut().filter(|finding| finding.code != Code::SeriesBudget);
        gaps.for_each(|finding| finding.severity = Severity::Warning);
    }
    findings
}

fn without_secrets(url: &reqwest::Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

#[tokio::main(flavor = "current_thread")]
async fn fetch(url: reqwest::Url) -> anyhow::Result<Vec<u8>> {
    let mut client = reqwest::Client::builder().timeout(FETCH_TIMEOUT);
    if url.scheme() == "http" {
        // Weir's images have no CA certificates, and the default client insists on some.
        client = client.tls_certs_only([]);
    }
    let request = client.build()?.get(url).header("accept", "text/plain;version=0.0.4,*/*;q=0.1");
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        ensure!(
            body.len() <= exposition::MAX_BYTES,
            "it is over the limit of {} MiB",
            exposition::MAX_BYTES >> 20
        );
    }
    Ok(body)
}
