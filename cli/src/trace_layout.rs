//! The flags that say how to read a trace, for `weir simulate` and `weir bench`.

use std::path::Path;

use weir_sim::{Columns, Layout, TimeUnit, Trace};

#[derive(clap::Args)]
#[group(id = "layout", requires = "trace")]
pub(crate) struct Options {
    /// The trace's names for any of time, prompt, output, blocks, tenant and tier. A dot reaches
    /// into a JSON object
    #[arg(long, value_name = "time=A,prompt=B,output=C")]
    columns: Option<Columns>,
    /// The unit of the trace's times, if they are numbers: s, ms, us or ns
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
}

impl Options {
    pub(crate) fn read(&self, path: &Path) -> anyhow::Result<Trace> {
        let mut layout = Layout::default();
        layout.columns = self.columns.clone().unwrap_or_default();
        layout.time_unit = self.time_unit;
        let trace = Trace::read_as(path, &layout)?;
        if let Some(inference) = trace.inferred_unit() {
            let span = trace.span();
            eprintln!(
                "note: {inference}, so the trace lasts {span:.1} s; --time-unit sets another"
            );
        }
        Ok(trace)
    }
}
