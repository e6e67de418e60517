//! `weir check`: do these dashboards, rules and autoscalers match these metrics?

mod cluster;
mod fix;
mod github;
mod scrapes;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use weir_check::{Code, Document, Engine, Finding, NotJudged, Report, read_bounded};

const NOTHING: &str = "no dashboard, rule or autoscaler";
const STANDARD_INPUT: &str = "-";

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if there is no error, 1 if there are errors, 2 if an input could not be read."
)]
pub(crate) struct Args {
    /// Dashboards, rules and autoscalers in JSON or YAML, folders of them, or - for standard input
    #[arg(value_name = "FILE|DIR", required_unless_present_any = ["metrics", "cluster"])]
    inputs: Vec<PathBuf>,
    /// Read the dashboards, rules and autoscalers that are in the cluster
    #[arg(long, conflicts_with = "fix")]
    cluster: bool,
    #[command(flatten)]
    scope: cluster::Scope,
    /// A live /metrics or a saved scrape to check against; repeat it for each kind of target
    #[arg(long, value_name = "URL|FILE")]
    metrics: Vec<String>,
    /// Whose built-in schema to check against: weir, vllm, sglang, tgi, tei or llamacpp
    #[arg(long, value_name = "TYPE")]
    engine: Option<Engine>,
    /// Count the gauges that Weir's sidecar adds to the engine's as exported
    #[arg(long)]
    sidecar: bool,
    /// Make it an error for a scrape to have more series [default: a warning above 750]
    #[arg(long, value_name = "N", requires = "metrics")]
    max_series: Option<usize>,
    /// How to print the findings
    #[arg(long, default_value = "text")]
    format: Format,
    /// Rewrite the names that were certainly renamed, and nothing else
    #[arg(long)]
    fix: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// Annotations for a GitHub Actions run
    Github,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let paths = expand(&args.inputs)?;
    let is_piped = paths.iter().any(|path| path == STANDARD_INPUT);
    ensure!(!(args.fix && is_piped), "--fix cannot rewrite standard input; give it the files");

    let (mut schema, scrape_findings) = scrapes::read(&args);
    if args.sidecar {
        schema.add_sidecar();
    }
    let mut documents: Vec<_> = paths.iter().map(|path| read_document(path)).collect();
    let found = args.cluster.then(|| cluster::read(&args.scope)).transpose()?.unwrap_or_default();
    documents.extend(found.documents);
    let mut report = weir_check::check(&documents, &schema);
    if args.fix && fix::apply(&paths, &mut documents, &report.findings)? {
        report = weir_check::check(&documents, &schema);
    }
    report.findings.splice(..0, scrape_findings);
    report.findings.extend(found.failures);
    report.always_shown.extend(found.unread.iter().map(|it| (it.file.clone(), it.subject.clone())));
    report.not_judged.extend(found.unread);
    note_unrelated(&args, &documents, &mut report);
    crate::print(&match args.format {
        Format::Text => {
            report.render(io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        }
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
        Format::Github => github::render(&report, &paths),
    })?;

    Ok(ExitCode::from(if report.errors().any(|error| error.code == Code::Unreadable) {
        crate::COULD_NOT_RUN
    } else {
        u8::from(report.errors().next().is_some())
    }))
}

/// Each file once, however many ways it was reached.
fn expand(inputs: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for input in inputs {
        if input.is_dir() {
            let files: io::Result<Vec<_>> = weir_check::files_under(input).collect();
            paths.extend(files.with_context(|| format!("cannot list {}", input.display()))?);
        } else {
            paths.push(input.clone());
        }
    }
    let mut seen = std::collections::HashSet::new();
    paths.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    Ok(paths)
}

fn read_document(path: &Path) -> Document {
    if path == STANDARD_INPUT {
        Document::from_input("<stdin>", read_bounded(io::stdin()))
    } else {
        Document::read(path, &path.display().to_string())
    }
}

/// A check that looked at nothing must not pass.
fn note_unrelated(args: &Args, documents: &[Document], report: &mut Report) {
    let nothing = match args.inputs.first() {
        Some(first) => {
            let message = format!("found {NOTHING} in JSON or YAML; a scrape goes after --metrics");
            Some(Finding::unreadable(&first.display().to_string(), 1, message))
        }
        None => args.cluster.then(|| {
            Finding::unreadable(cluster::NAME, 1, format!("found {NOTHING} that may be read"))
        }),
    };
    if documents.iter().all(Document::is_unrelated) {
        return report.findings.extend(nothing);
    }
    let unrelated = documents.iter().filter(|document| document.is_unrelated());
    report.not_judged.extend(unrelated.map(|document| NotJudged {
        file: document.name().to_owned(),
        line: 1,
        subject: document.name().to_owned(),
        reason: format!("holding {NOTHING}"),
    }));
}
