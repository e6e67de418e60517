//! Parts a reasoning model's thoughts from its answer.

use super::stream::overlap;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";
pub(super) const REASONING_TAGS: [&str; 2] = [OPEN, CLOSE];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// Only whitespace, or the start of the opening tag, has come.
    Undecided,
    Reasoning,
    Answering,
}

/// The whitespace on both sides of each tag is dropped with it.
#[derive(Clone)]
pub(crate) struct ReasoningParser {
    stage: Stage,
    held: String,
    after_tag: bool,
}

impl ReasoningParser {
    /// Some templates end the prompt with the opening tag, so the model never writes it.
    pub(crate) fn after_prompt(prompt: &str) -> Self {
        let after_tag = prompt.trim_end().ends_with(OPEN);
        let stage = if after_tag { Stage::Reasoning } else { Stage::Undecided };
        Self { stage, held: String::new(), after_tag }
    }

    /// The reasoning and the answer that have become certain. With `last`, nothing is kept back.
    pub(crate) fn push(&mut self, text: &str, last: bool) -> (String, String) {
        self.held.push_str(text);
        if self.stage == Stage::Undecided {
            let opening = self.held.trim_start();
            if let Some(rest) = opening.strip_prefix(OPEN) {
                (self.stage, self.held, self.after_tag) = (Stage::Reasoning, rest.into(), true);
            } else if last || !OPEN.starts_with(opening) {
                self.stage = Stage::Answering;
            }
        }
        let mut reasoning = String::new();
        if self.stage == Stage::Reasoning {
            self.drop_space_after_tag();
            if let Some((thought, rest)) = self.held.split_once(CLOSE) {
                reasoning = thought.trim_end().into();
                (self.stage, self.held, self.after_tag) = (Stage::Answering, rest.into(), true);
            } else {
                let doubtful = if last { 0 } else { overlap(&self.held, CLOSE) };
                let certain = self.held[..self.held.len() - doubtful].trim_end().len();
                reasoning = self.held.drain(..certain).collect();
            }
        }
        if self.stage != Stage::Answering {
            return (reasoning, String::new());
        }
        self.drop_space_after_tag();
        (reasoning, std::mem::take(&mut self.held))
    }

    fn drop_space_after_tag(&mut self) {
        if self.after_tag {
            self.held = self.held.trim_start().into();
            self.after_tag = self.held.is_empty();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_it_is_cut_reasoning_is_what_the_opening_tags_hold() {
        for (prompt, said, reasoning, answer) in [
            (
                "",
                "\n<think>\nIs 1 < 2?\n\nYes.\n</think>\n\nIt is. ",
                "Is 1 < 2?\n\nYes.",
                "It is. ",
            ),
            ("assistant: <think>\n", "Hm.</think>Yes.", "Hm.", "Yes."),
            ("<think></think>", " <thin ice", "", " <thin ice"),
            ("", "Write <think>a</think>.", "", "Write <think>a</think>."),
            ("", "<think>Cut sh</thi", "Cut sh</thi", ""),
            ("", "<thi", "", "<thi"),
        ] {
            for size in [1, 3, 99] {
                let mut parser = ReasoningParser::after_prompt(prompt);
                let pieces =
                    said.as_bytes().chunks(size).map(|it| (str::from_utf8(it).unwrap(), false));
                let parts = pieces.chain([("", true)]).map(|(text, last)| parser.push(text, last));
                assert_eq!(parts.collect::<(String, String)>(), (reasoning.into(), answer.into()));
            }
        }
    }
}
