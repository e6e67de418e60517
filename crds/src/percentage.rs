//! Shares as people write them in a manifest.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const FORM: &str = "must be a percentage from 1% to 99.999%, such as 99% or 99.9%";

/// A share such as `99%` or `99.9%`, above 0% and below 100%.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Percentage {
    text: String,
    share: f64,
}

impl Percentage {
    pub(crate) fn whole(percent: u8) -> Self {
        Self { text: format!("{percent}%"), share: f64::from(percent) / 100.0 }
    }

    /// From 0 to 1.
    pub fn share(&self) -> f64 {
        self.share
    }
}

impl TryFrom<String> for Percentage {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // Dividing 99.9 by 100 would not give the number nearest to 0.999.
        let share = text.strip_suffix('%').and_then(|digits| format!("{digits}e-2").parse().ok());
        match share {
            Some(share) if share > 0.0 && share < 1.0 => Ok(Self { text, share }),
            _ => Err(format!("{text:?} {FORM}")),
        }
    }
}

impl From<Percentage> for String {
    fn from(percentage: Percentage) -> Self {
        percentage.text
    }
}

impl std::fmt::Display for Percentage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl JsonSchema for Percentage {
    fn schema_name() -> Cow<'static, str> {
        "Percentage".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 16,
            "x-kubernetes-validations": [{
                "rule": "self.matches('^[1-9][0-9]?([.][0-9]{1,3})?%$')",
                "message": FORM,
            }],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_a_share_between_none_and_all() {
        let share = |text: &str| Percentage::try_from(text.to_owned()).map(|it| it.share()).ok();
        assert_eq!(["95%", "99.9%"].map(share), [Some(0.95), Some(0.999)]);
        assert_eq!(["100%", "0%", "0.99", "-5%", "NaN%", "%"].map(share), [None; 6]);
    }
}
