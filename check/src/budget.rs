//! Limits on what is read, which bound memory where the size of a file alone does not.

/// How much YAML aliases may repeat, in nodes plus bytes of text.
pub(crate) const MAX_REPEATED: usize = 1 << 20;

/// What documents may still take. Those that are read with one budget share it.
#[derive(Clone, Debug)]
pub struct Budget {
    /// The most JSON or YAML values in memory at once: a file's, and those of a document in it.
    pub(crate) max_values: usize,
    pub(crate) values: usize,
    /// The most queries, and names and labels in them, that are kept.
    pub(crate) max_names: usize,
    pub(crate) names: usize,
    /// What aliases have repeated so far.
    pub(crate) repeated: usize,
}

impl Budget {
    /// `max_values` JSON or YAML values in each file, and `max_names` queries, metric names and
    /// labels in all of them.
    pub fn new(max_values: usize, max_names: usize) -> Self {
        Self { max_values, values: 0, max_names, names: 0, repeated: 0 }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(1_000_000, 250_000)
    }
}
