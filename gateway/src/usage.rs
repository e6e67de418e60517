//! What an answer says of its own size.

use memchr::memmem;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) prompt_tokens: Option<usize>,
    pub(crate) completion_tokens: Option<usize>,
    /// Anthropic's dialect leaves these out of its `input_tokens`.
    pub(crate) cached_tokens: Option<usize>,
    /// Stands in for `completion_tokens` when a stream was not asked for its usage.
    pub(crate) token_events: usize,
}

impl Usage {
    /// Reads one piece of an answer. A number that is split between pieces is missed, which
    /// only costs a sample. Generated text cannot pass for a key: its quotes are escaped.
    pub(crate) fn scan(&mut self, piece: &[u8]) {
        const SUFFIX: &[u8] = b"_tokens\":";
        for at in memmem::find_iter(piece, SUFFIX) {
            let field = match piece[..at].rsplit(|byte| *byte == b'"').next() {
                Some(b"prompt" | b"input") => &mut self.prompt_tokens,
                Some(b"completion" | b"output") => &mut self.completion_tokens,
                Some(b"cache_read_input") => &mut self.cached_tokens,
                _ => continue,
            };
            *field = leading_number(&piece[at + SUFFIX.len()..]).or(*field);
        }
    }

    pub(crate) fn prompt(&self) -> Option<usize> {
        Some(self.prompt_tokens? + self.cached_tokens.unwrap_or(0))
    }

    pub(crate) fn output(&self) -> Option<usize> {
        self.completion_tokens.or((self.token_events > 0).then_some(self.token_events))
    }
}

fn leading_number(text: &[u8]) -> Option<usize> {
    let text = text.trim_ascii_start();
    let digits = &text[..text.iter().position(|byte| !byte.is_ascii_digit())?];
    str::from_utf8(digits).ok()?.parse::<u32>().ok().map(|number| number as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pieces: &[&str]) -> (Option<usize>, Option<usize>) {
        let mut usage = Usage::default();
        pieces.iter().for_each(|piece| usage.scan(piece.as_bytes()));
        (usage.prompt(), usage.output())
    }

    #[test]
    fn every_dialect_gives_the_same_counts() {
        let answers: [&[&str]; 3] = [
            &[r#"{"usage":{"prompt_tokens": 30,"total_tokens":38,"completion_tokens":8}}"#],
            &[
                r#"{"max_output_tokens":99,"usage":{"input_tokens":30,"output_tokens":8,"tool_output_tokens":0}}"#,
            ],
            &[
                r#"{"usage":{"input_tokens":10,"cache_read_input_tokens":20,"output_tokens":0}}"#,
                r#"{"usage":{"output_tokens":8}}"#,
            ],
        ];
        for pieces in answers {
            assert_eq!(read(pieces), (Some(30), Some(8)), "{pieces:?}");
        }
    }

    #[test]
    fn generated_text_and_a_number_that_is_cut_short_are_not_usage() {
        let pieces =
            [r#"{"text":"\"prompt_tokens\":7,"}"#, r#"{"usage":{"prompt_tokens":12"#, "34}}"];
        assert_eq!(read(&pieces), (None, None));
    }
}
