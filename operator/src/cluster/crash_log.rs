//! Finds the cause in the last lines of a crashed container's log.

const MOST_LINES: usize = 6;
const ERROR_WORDS: [&str; 5] = ["error", "exception", "panicked", "fatal", "failed"];
/// Lines that may contain such a word, and only point at the cause or at a manual.
const POINTERS: [&str; 8] = [
    "for further information",
    "for more information",
    "see root cause above",
    "during handling of the above exception",
    "the above exception was the direct cause",
    "rust_backtrace",
    "traceback (most recent call last)",
    "warning",
];

/// The last line that reports an error, with the lines that continue it, or else the last line.
pub(super) fn cause(log: &str) -> Option<String> {
    let lines: Vec<_> = log.lines().map(undecorated).filter(|line| !line.is_empty()).collect();
    let Some(start) = lines.iter().rposition(|line| reports_error(line)) else {
        return lines.iter().rfind(|line| !is_pointer(line)).or(lines.last()).cloned();
    };
    let report = lines[start..].iter().take_while(|line| !is_pointer(line));
    let mut report: Vec<_> = report.map(String::as_str).collect();
    // The error may be an old one, and the last line the cause.
    if report.len() > MOST_LINES {
        report.splice(1..report.len() - 1, ["..."]);
    }
    Some(report.join(" "))
}

fn reports_error(line: &str) -> bool {
    let is_source = line.starts_with("raise ");
    contains_any(line, &ERROR_WORDS) && !is_pointer(line) && !is_source
}

fn is_pointer(line: &str) -> bool {
    let is_usage = line.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("usage:"));
    is_usage || line.starts_with("File \"") || contains_any(line, &POINTERS)
}

fn contains_any(line: &str, phrases: &[&str]) -> bool {
    let line = line.to_lowercase();
    phrases.iter().any(|phrase| line.contains(phrase))
}

/// Without colours, and without a prefix such as vLLM's `(APIServer pid=1)`.
fn undecorated(line: &str) -> String {
    let mut parts = line.split('\x1b');
    let start = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.split_once('m').map_or(part, |(_, text)| text));
    let line: String = [start].into_iter().chain(rest).collect();
    let prefixed =
        line.split_once(')').filter(|(it, _)| it.starts_with('(') && it.contains("pid="));
    prefixed.map_or(&*line, |(_, text)| text).trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vllm_with_too_long_a_max_model_len_is_quoted_on_that_and_not_on_the_link_below_it() {
        let log = [
            "  File \"/usr/lib/python3/pydantic/_internal/_dataclasses.py\", line 121, in __init__",
            "    s.__pydantic_validator__.validate_python(ArgsKwargs(args, kwargs))",
            "pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig",
            "  Value error, User-specified max_model_len (99999) is greater than the derived one",
            "    For further information visit https://errors.pydantic.dev/2.12/v/value_error",
        ];
        let log = log.map(|line| format!("\x1b[0;36m(APIServer pid=1)\x1b[0;0m {line}\n")).concat();
        assert_eq!(
            cause(&log).unwrap(),
            "Value error, User-specified max_model_len (99999) is greater than the derived one"
        );
    }

    #[test]
    fn the_cause_is_found_among_usage_tracebacks_and_shutdown_warnings() {
        for (log, expected) in [
            (
                "error: unexpected argument '--nope' found\n\nUsage: engine <MODEL>\n\n\
                 For more information, try '--help'.\n",
                "error: unexpected argument '--nope' found",
            ),
            (
                "loading\nError: cannot open /models\n\nCaused by:\n    no config.json\n",
                "Error: cannot open /models Caused by: no config.json",
            ),
            (
                "torch.OutOfMemoryError: CUDA out of memory.\nTraceback (most recent call last):\n  \
                 File \"utils.py\", line 9, in wait\n    raise RuntimeError(\nRuntimeError: Engine \
                 core initialization failed. See root cause above.\nUserWarning: leaked semaphore",
                "torch.OutOfMemoryError: CUDA out of memory.",
            ),
            ("Error: no file \"a\"\nbye", "Error: no file \"a\" bye"),
            ("0 failed\n1\n2\n3\n4\n5\nno GPU", "0 failed ... no GPU"),
            ("loading\nno config.json in /models\n\n", "no config.json in /models"),
        ] {
            assert_eq!(cause(log).unwrap(), expected);
        }
        assert_eq!(cause(" \n"), None);
    }
}
