//! `--fix`: rewrites the files in which names were certainly renamed.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use weir_check::{Document, Finding};

/// Returns whether any file changed.
pub(super) fn apply(
    paths: &[PathBuf],
    documents: &mut [Document],
    findings: &[Finding],
) -> anyhow::Result<bool> {
    let by_file = findings.chunk_by(|a, b| a.file == b.file);
    let by_file: HashMap<_, _> = by_file.map(|own| (own[0].file.as_str(), own)).collect();
    let mut has_changed = false;
    for (path, document) in paths.iter().zip(documents) {
        let findings = by_file.get(document.name()).copied().unwrap_or_default();
        let Some(bytes) = document.fixed(findings) else { continue };
        replace(path, &bytes).with_context(|| format!("cannot rewrite {}", path.display()))?;
        let count = findings.iter().filter(|finding| finding.is_fixable()).count();
        eprintln!("fixed {}: {count} renamed", document.name());
        *document = Document::parse(document.name(), &bytes);
        has_changed = true;
    }
    Ok(has_changed)
}

/// A full disk or a Ctrl-C leaves the old file whole. A link stays a link.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = path.canonicalize()?;
    let old = fs::metadata(&path)?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(bytes)?;
    new.as_file().set_permissions(old.permissions())?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Only root may give a file away, as it must when run in a container on a checkout.
        let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
    }
    new.persist(&path)?;
    Ok(())
}
