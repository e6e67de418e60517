//! Checks a folder of dashboards again whenever it, or what the engine exports, changes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use tokio::sync::watch;
use tokio::time::timeout;
use weir_check::{Budget, Document, Finding, Report, Schema, check_at_most, files_under};

/// The kubelet itself takes up to a minute to deliver an edit.
const POLL: Duration = Duration::from_secs(2);
const MAX_FILES: usize = 500;
/// A ConfigMap holds at most 1 MiB.
const MAX_BYTES: u64 = 8 << 20;
/// A few bytes of a file can take a hundred in memory, so these keep the sidecar within its limit:
/// the values in one file, the queries, names and labels in all, and the findings of each kind.
const MAX_VALUES: usize = 250_000;
const MAX_NAMES: usize = 50_000;
const MAX_FINDINGS: usize = 1000;

/// The report stays empty if there is no folder.
pub(crate) fn start(
    root: Option<PathBuf>,
    schemas: watch::Receiver<Arc<Schema>>,
) -> watch::Receiver<Report> {
    let (publisher, reports) = watch::channel(Report::default());
    if let Some(root) = root {
        tokio::spawn(follow(root, schemas, publisher));
    }
    reports
}

async fn follow(
    root: PathBuf,
    mut schemas: watch::Receiver<Arc<Schema>>,
    publisher: watch::Sender<Report>,
) {
    let mut checked = None;
    loop {
        // Listing a few mounted files is too quick to be worth another thread; reading them is not.
        let listing = Listing::of(&root);
        if checked.as_ref() != Some(&listing) {
            checked = Some(listing.clone());
            let (root, schema) = (root.clone(), schemas.borrow_and_update().clone());
            let report = tokio::task::spawn_blocking(move || listing.check(&root, &schema)).await;
            let report = report.unwrap_or_else(|error| Report {
                findings: vec![Finding::unreadable(
                    "",
                    1,
                    format!("the check of the dashboards failed: {error}"),
                )],
                ..Report::default()
            });
            log_change(&publisher.borrow(), &report);
            publisher.send_replace(report);
        }
        match timeout(POLL, schemas.changed()).await {
            Ok(Ok(())) => checked = None,
            Ok(Err(_)) => return,
            Err(_) => {}
        }
    }
}

fn log_change(before: &Report, after: &Report) {
    if !before.errors().eq(after.errors()) {
        match after.errors().next() {
            Some(first) => {
                tracing::warn!(errors = after.errors().count(), "a dashboard is broken: {first}")
            }
            None => tracing::info!("the dashboards are valid"),
        }
    }
}

/// What is in the folder, in enough detail to notice any edit.
#[derive(Clone, Default, PartialEq)]
struct Listing {
    files: Vec<Stamp>,
    /// One for each ConfigMap.
    folders: Vec<PathBuf>,
    trouble: Option<String>,
}

#[derive(Clone, PartialEq)]
struct Stamp {
    path: PathBuf,
    bytes: u64,
    inode: u64,
    changed: (i64, i64),
}

impl Listing {
    fn of(root: &Path) -> Self {
        let mut listing = Self::default();
        listing.trouble =
            listing.fill(root).err().map(|error| format!("cannot read the dashboards: {error}"));
        listing
    }

    fn fill(&mut self, root: &Path) -> io::Result<()> {
        let entries = fs::read_dir(root)?
            .flatten()
            .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        self.folders = entries
            .map(|entry| entry.path())
            .filter(|path| path.is_dir())
            .take(MAX_FILES)
            .collect();
        self.folders.sort();
        let mut total = 0;
        for path in files_under(root) {
            let path = path?;
            let file = fs::metadata(&path)?;
            total += file.len();
            if total > MAX_BYTES || self.files.len() == MAX_FILES {
                return Err(io::Error::other(format!(
                    "they are over the limit of {MAX_FILES} files or {} MiB",
                    MAX_BYTES >> 20
                )));
            }
            self.files.push(Stamp {
                path,
                bytes: file.len(),
                inode: file.ino(),
                changed: (file.ctime(), file.ctime_nsec()),
            });
        }
        Ok(())
    }

    /// The documents are read each time and not kept: changes are rare, and memory is per pod.
    fn check(&self, root: &Path, schema: &Schema) -> Report {
        let name = |path: &Path| path.strip_prefix(root).unwrap_or(path).display().to_string();
        let mut budget = Budget::new(MAX_VALUES, MAX_NAMES);
        let read = |file: &Stamp| Document::read_within(&file.path, &name(&file.path), &mut budget);
        let documents: Vec<_> = self.files.iter().map(read).collect();
        let mut report = check_at_most(&documents, schema, MAX_FINDINGS);

        let is_empty = |folder: &Path| {
            let mut inside =
                self.files.iter().zip(&documents).filter(|(file, _)| file.path.starts_with(folder));
            inside.all(|(_, document)| document.is_unrelated())
        };
        let whole = root.display().to_string();
        let nothing = "holds no dashboard or rule in a .json or .yaml file";
        if let Some(trouble) = &self.trouble {
            report.findings.insert(0, Finding::unreadable(&whole, 1, trouble));
        } else if self.folders.is_empty() && is_empty(root) {
            report.findings.push(Finding::unreadable(&whole, 1, format!("the folder {nothing}")));
        } else {
            let empty =
                self.folders.iter().filter(|folder| is_empty(folder)).map(|folder| name(folder));
            report.findings.extend(empty.map(|name| {
                Finding::unreadable(
                    &name,
                    1,
                    format!("ConfigMap {name} does not exist, or {nothing}"),
                )
            }));
        }
        report
    }
}
