//! What an answer must look like, in llguidance's terms.

use anyhow::ensure;
use llguidance::api::TopLevelGrammar;
use llguidance::{ParserFactory, TokenParser};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::text::ToolFormat;

const MOST_SCHEMA_VALUES: usize = 10_000;

type Schema = Map<String, Value>;

pub(crate) enum Constraint {
    Json(Schema),
    /// One call of one of these functions, each a name and the schema of its arguments.
    ToolCall(ToolFormat, Vec<(String, Schema)>),
}

/// A grammar as text, which is all that a request keeps of it while it waits.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum GrammarSource {
    JsonSchema(String),
    Lark(String),
}

impl Constraint {
    pub(crate) fn into_source(self) -> anyhow::Result<GrammarSource> {
        ensure!(self.size() <= MOST_SCHEMA_VALUES, "it has over {MOST_SCHEMA_VALUES} values");
        Ok(match self {
            Self::Json(schema) => GrammarSource::JsonSchema(for_llguidance(schema)),
            Self::ToolCall(format, functions) => {
                let calls: Vec<_> = (0..functions.len()).map(|at| format!("call_{at}")).collect();
                let mut lark = format!("start: {}\n", calls.join(" | "));
                for (call, (name, schema)) in calls.iter().zip(functions) {
                    let [before, after] = format.around_arguments(&name).map(Value::from);
                    lark += &format!("{call}: {before} {call}_arguments {after}\n");
                    lark += &format!("{call}_arguments: %json {}\n", for_llguidance(schema));
                }
                GrammarSource::Lark(lark)
            }
        })
    }

    fn size(&self) -> usize {
        match self {
            Self::Json(schema) => count_values(schema.values()),
            Self::ToolCall(_, functions) => {
                count_values(functions.iter().flat_map(|(_, schema)| schema.values()))
            }
        }
    }
}

impl GrammarSource {
    pub(super) fn parser(self, factory: &ParserFactory) -> anyhow::Result<TokenParser> {
        factory.create_parser(match self {
            Self::JsonSchema(json) => TopLevelGrammar::from_json_schema(json.parse()?),
            Self::Lark(lark) => TopLevelGrammar::from_lark(lark),
        })
    }
}

fn count_values<'a>(values: impl Iterator<Item = &'a Value>) -> usize {
    let inner = |value: &Value| match value {
        Value::Array(items) => count_values(items.iter()),
        Value::Object(fields) => count_values(fields.values()),
        _ => 0,
    };
    values.map(|value| 1 + inner(value)).sum()
}

fn for_llguidance(mut schema: Schema) -> String {
    drop_vacuous_keywords(&mut schema);
    // Where any whitespace is allowed, a small model may write nothing else until `max_tokens`.
    let style =
        json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "});
    schema.insert("x-guidance".into(), style);
    Value::from(schema).to_string()
}

/// llguidance refuses a keyword that it lacks even where it rules nothing out, and schema
/// generators write many such: Zod gives every record `propertyNames: {type: string}`.
fn drop_vacuous_keywords(schema: &mut Schema) {
    schema.retain(|keyword, value| {
        let allows_all = *value == true || value.as_object().is_some_and(Map::is_empty);
        !match keyword.as_str() {
            "propertyNames" => allows_all || *value == json!({"type": "string"}),
            "uniqueItems" => *value == false,
            "dependencies" | "dependentRequired" | "dependentSchemas" => allows_all,
            "unevaluatedItems" | "unevaluatedProperties" => allows_all,
            _ => false,
        }
    });
    for (keyword, value) in schema {
        let inner: Vec<_> = match (keyword.as_str(), value) {
            (
                "properties" | "patternProperties" | "$defs" | "definitions",
                Value::Object(named),
            ) => named.values_mut().collect(),
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(listed)) => {
                listed.iter_mut().collect()
            }
            ("items" | "additionalItems" | "additionalProperties", one) => vec![one],
            _ => continue,
        };
        inner.into_iter().filter_map(Value::as_object_mut).for_each(drop_vacuous_keywords);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vacuous_keyword_is_dropped_but_not_a_property_or_constant_of_that_name() {
        let vacuous = json!({"propertyNames": {"type": "string"}});
        let around = |inner: &Value| {
            json!({
                "properties": {"propertyNames": {"type": "string"}, "a": {"anyOf": [inner]}},
                "additionalProperties": {"items": inner, "propertyNames": {"maxLength": 3}},
                "const": vacuous,
            })
        };
        let mut schema = around(&vacuous);
        drop_vacuous_keywords(schema.as_object_mut().unwrap());
        assert_eq!(schema, around(&json!({})));
    }
}
