//! Images, audio, video and files in a prompt. Their bytes say nothing of their tokens: a photo
//! of 1.5 MB and a link to it cost the same thousand or so.

use serde::de::IgnoredAny;

/// The most that one request's media count for. A body of 8 MB can name 500,000 videos.
const MOST_TOKENS: f64 = 131_072.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Image,
    Audio,
    Video,
    File,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Image, Self::Audio, Self::Video, Self::File];

    /// By the key that holds a part's data, since vLLM and SGLang take parts without a `type`.
    fn of_field(key: &str, value: &str) -> Option<Self> {
        match key {
            // Clients send `"audio": null` with every answer that they quote.
            _ if value.starts_with('n') => None,
            // Anthropic's images and documents.
            "source" if value.starts_with('{') => Some(Self::Image),
            "image_url" | "image" | "image_embeds" => Some(Self::Image),
            "input_audio" | "audio_url" | "audio" | "audio_embeds" => Some(Self::Audio),
            "video_url" | "video" => Some(Self::Video),
            "file" | "file_data" | "file_url" => Some(Self::File),
            _ => None,
        }
    }

    fn of_data_url(text: &str) -> Option<Self> {
        match text.strip_prefix("data:")?.get(..6)? {
            "image/" => Some(Self::Image),
            "audio/" => Some(Self::Audio),
            "video/" => Some(Self::Video),
            _ => None,
        }
    }

    /// Tokens for one part, until an answer has told.
    fn first_guess(self) -> f64 {
        match self {
            // A megapixel in patches of 32 by 32.
            Self::Image => 1000.0,
            // Half a minute at 25 tokens a second.
            Self::Audio => 750.0,
            // 32 frames of 250 tokens.
            Self::Video => 8000.0,
            // A few pages.
            Self::File => 2000.0,
        }
    }
}

/// The media parts of one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Media {
    parts: [usize; Kind::ALL.len()],
    /// How much of the JSON they take.
    pub(crate) bytes: usize,
}

impl Media {
    /// A data URL that is a message's text is tokenized like any other.
    pub(crate) fn in_messages(json: &str) -> Self {
        Self::find(json, |_| None)
    }

    /// An embedding's input may also be a bare data URL.
    pub(crate) fn in_inputs(json: &str) -> Self {
        Self::find(json, Kind::of_data_url)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.parts.iter().all(|parts| *parts == 0)
    }

    /// One pass over the strings of valid JSON, so nesting costs neither stack nor time.
    fn find(mut json: &str, kind_of_string: fn(&str) -> Option<Kind>) -> Self {
        let mut media = Self::default();
        while let Some((string, rest)) = next_string(json) {
            json = rest;
            let Some(value) = rest.trim_ascii_start().strip_prefix(':') else {
                kind_of_string(string).into_iter().for_each(|kind| media.add(kind, string.len()));
                continue;
            };
            if let Some(kind) = Kind::of_field(string, value.trim_ascii_start()) {
                let Some((bytes, rest)) = skip_value(value) else { break };
                media.add(kind, bytes);
                json = rest;
            }
        }
        media
    }

    fn add(&mut self, kind: Kind, bytes: usize) {
        self.parts[kind as usize] += 1;
        self.bytes += bytes;
    }
}

/// The next string, still escaped, and what follows it.
fn next_string(json: &str) -> Option<(&str, &str)> {
    let (_, rest) = json.split_once('"')?;
    let is_escaped = |at: usize| rest[..at].bytes().rev().take_while(|b| *b == b'\\').count() % 2;
    let (end, _) = rest.match_indices('"').find(|(at, _)| is_escaped(*at) == 0)?;
    Some((&rest[..end], &rest[end + 1..]))
}

/// The length of the value that `json` starts with, and what follows it.
fn skip_value(json: &str) -> Option<(usize, &str)> {
    let mut values = serde_json::Deserializer::from_str(json).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    Some((values.byte_offset(), json.get(values.byte_offset()..)?))
}

/// What a part of each kind has lately cost one Model.
#[derive(Debug)]
pub(crate) struct MediaCosts([Cost; Kind::ALL.len()]);

#[derive(Debug)]
struct Cost {
    tokens: f64,
    /// How many parts that mean stands for, with the older ones fading.
    weight: f64,
}

impl Default for MediaCosts {
    /// Held so lightly that the first answer all but replaces the guess.
    fn default() -> Self {
        Self(Kind::ALL.map(|kind| Cost { tokens: kind.first_guess(), weight: 0.02 }))
    }
}

impl MediaCosts {
    const DECAY: f64 = 0.98;
    /// The error in an estimate of this much text is about the spread of one part's cost.
    const NOISY_TEXT_TOKENS: f64 = 2000.0;

    pub(crate) fn tokens(&self, media: &Media) -> f64 {
        self.total(media).min(MOST_TOKENS)
    }

    /// The media cost what the text does not explain, so a sample with much text counts for less.
    /// Several kinds in one prompt share it in the ratio of their present costs.
    pub(crate) fn learn(&mut self, media: &Media, prompt_tokens: f64, text_tokens: f64) {
        let (expected, measured) = (self.total(media), prompt_tokens - text_tokens);
        for (cost, parts) in self.0.iter_mut().zip(media.parts).filter(|(_, parts)| *parts > 0) {
            let parts = parts as f64;
            let share = cost.tokens * parts / expected;
            let noise = text_tokens / (Self::NOISY_TEXT_TOKENS * parts);
            let weight = parts * share / (1.0 + noise * noise);
            let sample = (measured * share / parts).clamp(1.0, MOST_TOKENS);
            cost.weight = cost.weight * Self::DECAY + weight;
            cost.tokens += (sample - cost.tokens) * weight / cost.weight;
        }
    }

    fn total(&self, media: &Media) -> f64 {
        self.0.iter().zip(media.parts).map(|(cost, parts)| cost.tokens * parts as f64).sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_part_is_found_whether_it_is_inline_or_a_link() {
        let parts = json!([
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
            {"image_url": "https://example.com/a.png"},
            {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
            {"type": "audio_url", "audio_url": {"url": "https://example.com/a.wav"}},
            {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}},
            {"type": "file", "file": {"filename": "a.pdf", "file_data": "AAAA"}},
        ]);
        let messages = json!([{"role": "user", "content": parts}]);
        for json in [format!("{messages}"), format!("{messages:#}")] {
            assert_eq!(Media::in_messages(&json).parts, [2, 2, 1, 1]);
        }
    }

    #[test]
    fn text_that_quotes_a_part_and_fields_that_are_null_are_not_media() {
        let messages = json!([
            {"role": "user", "content": r#"{"image_url": {"url": "x"}} \"#},
            {"role": "user", "content": "data:image/png;base64,AAAA"},
            {"role": "assistant", "content": "image_url", "audio": null},
        ]);
        assert_eq!(Media::in_messages(&messages.to_string()), Media::default());
    }

    #[test]
    fn a_part_of_any_depth_takes_no_stack_and_counts_once() {
        let nest = r#"{"image":"#.repeat(100_000) + "[]" + &"}".repeat(100_000);
        assert_eq!(Media::in_inputs(&nest).parts, [1, 0, 0, 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_part_is_measured_exactly_among_any_text(text in r#"[\\":{é a]{0,20}"#) {
            let image = json!({"url": text});
            let json = json!([{"text": text}, {"image_url": image}, {"text": text}]).to_string();
            let expected = Media { parts: [1, 0, 0, 0], bytes: image.to_string().len() };
            prop_assert_eq!(Media::in_inputs(&json), expected);
        }
    }
}
