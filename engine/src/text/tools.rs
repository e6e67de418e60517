//! Finds tool calls in an answer.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::stream::overlap;

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";
pub(super) const HERMES_TAGS: [&str; 2] = [OPEN, CLOSE];

/// How a model was taught to write a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ToolFormat {
    /// `<tool_call>{"name": …, "arguments": …}</tool_call>`, after any text: Hermes, Qwen.
    Hermes,
    /// `{"name": …, "parameters": …}` as the whole answer.
    Llama3,
}

impl ToolFormat {
    pub(super) fn of_template(source: &str) -> Option<Self> {
        if source.contains(OPEN) {
            Some(Self::Hermes)
        } else {
            (source.contains("ipython") && source.contains("parameters")).then_some(Self::Llama3)
        }
    }

    /// What a call of `name` has before and after its arguments.
    pub(crate) fn around_arguments(self, name: &str) -> [String; 2] {
        let name = Value::from(name);
        match self {
            Self::Hermes => {
                [format!("{OPEN}\n{{\"name\": {name}, \"arguments\": "), format!("}}\n{CLOSE}")]
            }
            Self::Llama3 => [format!("{{\"name\": {name}, \"parameters\": "), "}".into()],
        }
    }
}

#[derive(Deserialize)]
struct Call {
    name: String,
    #[serde(alias = "parameters")]
    arguments: Map<String, Value>,
}

/// The start of a call, which names its function, or more of its arguments.
#[derive(Debug, PartialEq)]
pub(crate) struct CallDelta {
    pub(crate) index: usize,
    pub(crate) name: Option<String>,
    pub(crate) arguments: String,
}

/// Lets ordinary text through as it comes, and turns what is written as a call into one.
pub(crate) struct ToolParser {
    format: ToolFormat,
    /// Announces a call as soon as its arguments open. Otherwise it waits for the call's end,
    /// and one that is malformed can still be given back as text.
    streams: bool,
    held: String,
    /// Set while `held` begins with a call.
    scan: Option<Scan>,
    /// Some text has been sent, so a Llama 3 answer is no call.
    spoke: bool,
    after_call: bool,
    calls: usize,
}

/// How far the JSON of a call has been read.
#[derive(Default)]
struct Scan {
    /// Where it begins, and where reading goes on, in the held text.
    start: usize,
    next: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// The first nested value has opened. It is the arguments of a call that was announced.
    nested: bool,
    announced: bool,
    in_arguments: bool,
}

impl Scan {
    /// Returns whether the character means anything: whitespace between values does not.
    fn read(&mut self, character: char) -> bool {
        self.next += character.len_utf8();
        match character {
            _ if std::mem::take(&mut self.escaped) => {}
            '"' => self.in_string = !self.in_string,
            _ if self.in_string => self.escaped = character == '\\',
            '{' | '[' => self.depth += 1,
            '}' | ']' => self.depth = self.depth.saturating_sub(1),
            _ => return !character.is_whitespace(),
        }
        true
    }
}

impl ToolParser {
    pub(crate) fn new(format: ToolFormat, streams: bool) -> Self {
        let held = String::new();
        Self { format, streams, held, scan: None, spoke: false, after_call: false, calls: 0 }
    }

    /// The text and the calls that have become certain. With `last`, nothing is kept back.
    pub(crate) fn push(&mut self, more: &str, last: bool) -> (String, Vec<CallDelta>) {
        self.held.push_str(more);
        let (mut text, mut deltas) = (String::new(), Vec::new());
        while let Some(mut scan) = self.scan.take().or_else(|| self.find_call(&mut text)) {
            if !self.read_call(&mut scan, &mut deltas) {
                self.scan = Some(scan);
                break;
            }
            self.end_call(&scan, &mut text, &mut deltas);
        }
        if last && !self.scan.as_ref().is_some_and(|scan| scan.announced) {
            text += &std::mem::take(&mut self.held);
        }
        (text, deltas)
    }

    /// Moves what is certainly text to `text`, and returns the call that begins after it.
    fn find_call(&mut self, text: &mut String) -> Option<Scan> {
        let (open, close) = match self.format {
            ToolFormat::Hermes => (OPEN, CLOSE),
            ToolFormat::Llama3 => ("", ";"),
        };
        if self.after_call {
            let rest = self.held.trim_start();
            self.held = rest.strip_prefix(close).unwrap_or(rest).trim_start().into();
            if close.starts_with(&self.held) {
                return None;
            }
            self.after_call = false;
        }
        let held = &self.held;
        let (certain, found) = match (self.format, held.trim_start().chars().next()) {
            (ToolFormat::Hermes, _) => match held.find(OPEN) {
                Some(at) => (at, true),
                None => (held.len() - overlap(held, OPEN), false),
            },
            (ToolFormat::Llama3, first @ (None | Some('{'))) if !self.spoke => (0, first.is_some()),
            (ToolFormat::Llama3, _) => (held.len(), false),
        };
        self.spoke |= certain > 0;
        text.extend(self.held.drain(..certain));
        found.then(|| Scan { start: open.len(), next: open.len(), ..Scan::default() })
    }

    /// True once the JSON has ended, or has turned out not to be JSON.
    fn read_call(&self, scan: &mut Scan, deltas: &mut Vec<CallDelta>) -> bool {
        for character in self.held[scan.next..].chars() {
            let never_opened = scan.depth == 0 && character != '{' && !character.is_whitespace();
            // A tag, after too few closing braces.
            if never_opened || (character == '<' && !scan.in_string) {
                return true;
            }
            if !scan.read(character) {
                continue;
            }
            let mut name = None;
            if self.streams && scan.depth == 2 && !std::mem::replace(&mut scan.nested, true) {
                let closed = format!("{}}}}}", &self.held[scan.start..scan.next]);
                name = serde_json::from_str(&closed).ok().map(|call: Call| call.name);
                (scan.announced, scan.in_arguments) = (name.is_some(), name.is_some());
            }
            if scan.in_arguments {
                match deltas.last_mut().filter(|delta| delta.index == self.calls) {
                    Some(delta) => delta.arguments.push(character),
                    None => {
                        let (index, arguments) = (self.calls, character.into());
                        deltas.push(CallDelta { index, name, arguments });
                    }
                }
                scan.in_arguments = scan.depth > 1;
            }
            if scan.depth == 0 {
                return true;
            }
        }
        false
    }

    fn end_call(&mut self, scan: &Scan, text: &mut String, deltas: &mut Vec<CallDelta>) {
        let written: String = self.held.drain(..scan.next).collect();
        if !scan.announced {
            let Ok(Call { name, arguments }) = serde_json::from_str(&written[scan.start..]) else {
                *text += &written;
                self.spoke = true;
                return;
            };
            let arguments = Value::from(arguments).to_string();
            deltas.push(CallDelta { index: self.calls, name: Some(name), arguments });
        }
        self.calls += 1;
        self.after_call = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text, and each call as its name and arguments, when `answer` comes in pieces of `size`.
    fn parse(
        format: ToolFormat,
        streams: bool,
        answer: &str,
        size: usize,
    ) -> (String, Vec<String>) {
        let mut parser = ToolParser::new(format, streams);
        let (mut text, mut calls) = (String::new(), Vec::<String>::new());
        let pieces = answer.as_bytes().chunks(size).map(|it| (str::from_utf8(it).unwrap(), false));
        for (piece, last) in pieces.chain([("", true)]) {
            let (more, deltas) = parser.push(piece, last);
            text += &more;
            for delta in deltas {
                calls.extend(delta.name);
                calls[delta.index] += &delta.arguments;
            }
        }
        (text, calls)
    }

    #[track_caller]
    fn assert_parsed(format: ToolFormat, answer: &str, text: &str, calls: &[&str]) {
        for (streams, size) in [(false, 1), (false, 999), (true, 1), (true, 7), (true, 999)] {
            let parsed = parse(format, streams, answer, size);
            assert_eq!(
                (parsed.0.as_str(), Vec::from_iter(parsed.1.iter().map(String::as_str))),
                (text, calls.into())
            );
        }
    }

    #[test]
    fn hermes_calls_follow_the_text_and_no_tag_is_streamed() {
        let answer = r#"1 < 2.<tool_call>
            {"name": "a", "arguments": {"x": "} \"</tool_call>\\", "y": [{}, 2]}}
            </tool_call>
            <tool_call>{"arguments": {}, "name": "b"}</tool_call>"#;
        let calls = [r#"a{"x":"} \"</tool_call>\\","y":[{},2]}"#, "b{}"];
        assert_parsed(ToolFormat::Hermes, answer, "1 < 2.", &calls);
    }

    #[test]
    fn a_llama_answer_is_calls_only_if_it_opens_with_one() {
        let call = r#"{"name": "a", "parameters": {"x": 1}}"#;
        assert_parsed(ToolFormat::Llama3, &format!(" {call}; {call}"), "", &[r#"a{"x":1}"#; 2]);
        let prose = format!("Write {call}");
        assert_parsed(ToolFormat::Llama3, &prose, &prose, &[]);
    }

    #[test]
    fn a_malformed_call_is_given_back_as_text() {
        for (format, answer) in [
            (ToolFormat::Hermes, r#"<tool_call>{"name": "a", "argu"#),
            (ToolFormat::Hermes, "Use <tool_call> tags, and </tool_call>."),
            (ToolFormat::Llama3, r#"{"name": "Ada", "home": {"city": "Bath"}} {}"#),
        ] {
            assert_parsed(format, answer, answer, &[]);
        }
    }

    #[test]
    fn a_call_that_lacks_a_brace_does_not_swallow_the_next() {
        let first = r#"<tool_call>{"name": "a", "arguments": {"x": 1} </tool_call>"#;
        let answer = format!(r#"{first}<tool_call>{{"name": "b", "arguments": {{}}}}</tool_call>"#);
        assert_eq!(parse(ToolFormat::Hermes, true, &answer, 1).1, [r#"a{"x":1}"#, "b{}"]);
        assert_eq!(
            parse(ToolFormat::Hermes, false, &answer, 1),
            (first.into(), vec!["b{}".into()])
        );
    }

    #[test]
    fn arguments_are_streamed_before_they_end_but_never_given_whole_if_cut_short() {
        let cut = r#"<tool_call>{"name": "a", "arguments": {"x": "Os"#;
        assert_eq!(
            parse(ToolFormat::Hermes, true, cut, 1),
            ("".into(), vec![r#"a{"x":"Os"#.into()])
        );
        assert_eq!(parse(ToolFormat::Hermes, false, cut, 1), (cut.into(), vec![]));
    }
}
