//! Durations as people write them in a manifest.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A duration such as `500ms`, `2s` or `1h30m`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct DurationText {
    text: String,
    value: Duration,
}

impl DurationText {
    pub(crate) fn minutes(minutes: u64) -> Self {
        Self { text: format!("{minutes}m"), value: Duration::from_secs(minutes * 60) }
    }

    pub fn get(&self) -> Duration {
        self.value
    }
}

impl TryFrom<String> for DurationText {
    type Error = humantime::DurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let value = humantime::parse_duration(&text)?;
        Ok(Self { text, value })
    }
}

impl From<DurationText> for String {
    fn from(duration: DurationText) -> Self {
        duration.text
    }
}

impl std::fmt::Display for DurationText {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl JsonSchema for DurationText {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [{
                "rule": "self.matches('^([0-9]{1,5}(ms|s|m|h)){1,4}$')",
                "message": "must be a duration in whole ms, s, m or h, such as 500ms, 90s or 1h30m",
            }],
        })
    }
}
