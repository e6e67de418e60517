//! The model's chat template, rendered as transformers renders it.

use std::io;
use std::path::Path;

use anyhow::Context;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};
use serde_json::{Map, Value};

use super::ToolFormat;
use super::reasoning::REASONING_TAGS;

/// Template instructions for one prompt. Real templates take about a hundred for each message.
const FUEL: u64 = 5_000_000;

pub(crate) struct ChatTemplate {
    environment: Environment<'static>,
    /// `bos_token` and its like, which templates use as variables.
    special_tokens: Map<String, Value>,
    tool_format: Option<ToolFormat>,
    reasons: bool,
}

impl ChatTemplate {
    /// The checkpoint's template, if it has one. `config` is its `tokenizer_config.json`.
    pub(crate) fn read(dir: &Path, config: &Value) -> anyhow::Result<Option<Self>> {
        let file = std::fs::read_to_string(dir.join("chat_template.jinja")).ok();
        let listed = &config["chat_template"];
        let named = |name| {
            listed.as_array()?.iter().find(|entry| entry["name"] == name)?["template"].as_str()
        };
        let Some(default) = file.as_deref().or(listed.as_str()).or_else(|| named("default")) else {
            return Ok(None);
        };
        let template = Self::new(default, named("tool_use").unwrap_or(default), config);
        template.map(Some).context("the model's chat template does not compile")
    }

    fn new(default: &str, tool_use: &str, config: &Value) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_fuel(Some(FUEL));
        environment.add_filter("tojson", to_json);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        environment.add_template_owned("default", without_training_marks(default))?;
        environment.add_template_owned("tool_use", without_training_marks(tool_use))?;
        let special_tokens = ["bos_token", "eos_token", "unk_token", "pad_token"]
            .into_iter()
            .filter_map(|name| Some((name.into(), Self::special_token(config, name)?.into())))
            .collect();
        let (tool_format, reasons) = (
            ToolFormat::of_template(tool_use),
            REASONING_TAGS.iter().any(|tag| default.contains(tag)),
        );
        Ok(Self { environment, special_tokens, tool_format, reasons })
    }

    /// A token that `tokenizer_config.json` names, in either of the two ways it is saved.
    pub(crate) fn special_token<'a>(config: &'a Value, name: &str) -> Option<&'a str> {
        config[name].as_str().or(config[name]["content"].as_str())
    }

    pub(crate) fn tool_format(&self) -> Option<ToolFormat> {
        self.tool_format
    }

    /// Whether the model was taught to think aloud before it answers.
    pub(crate) fn reasons(&self) -> bool {
        self.reasons
    }

    /// `variables` holds `messages`, `tools`, `add_generation_prompt` and the client's own.
    pub(crate) fn render(&self, mut variables: Map<String, Value>) -> Result<String, Error> {
        let has_tools = variables.get("tools").is_some_and(Value::is_array);
        variables.extend(self.special_tokens.clone());
        let name = if has_tools { "tool_use" } else { "default" };
        self.environment.get_template(name)?.render(Serde(&variables))
    }
}

/// transformers has a `generation` block, which marks the assistant's words for training.
fn without_training_marks(source: &str) -> String {
    ["{% ", "{%- "].iter().fold(source.to_owned(), |source, open| {
        source
            .replace(&format!("{open}generation "), &format!("{open}if true "))
            .replace(&format!("{open}endgeneration "), &format!("{open}endif "))
    })
}

fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

fn raise_exception(message: &str) -> Result<String, Error> {
    Err(invalid(message))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(invalid)
}

/// Python's `json.dumps`, which models were trained on. Jinja's own filter escapes HTML.
fn to_json(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let mut json = Vec::new();
    let written = match options.get::<Option<usize>>("indent")? {
        Some(width) => {
            let indent = " ".repeat(width);
            let formatter = PrettyFormatter::with_indent(indent.as_bytes());
            value.serialize(&mut Serializer::with_formatter(&mut json, formatter))
        }
        None => value.serialize(&mut Serializer::with_formatter(&mut json, Spaced)),
    };
    written.map_err(invalid)?;
    String::from_utf8(json).map_err(invalid)
}

struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(source: Value, variables: Value) -> Result<String, Error> {
        let config = json!({"chat_template": source, "bos_token": {"content": "<s>"}});
        let template = ChatTemplate::read(Path::new("absent"), &config).unwrap().unwrap();
        template.render(serde_json::from_value(variables).unwrap())
    }

    #[test]
    fn blocks_are_trimmed_and_python_methods_work() {
        let source =
            "{{ bos_token }}\n  {% for m in messages %}\n{{ m.strip() }};\n  {% endfor %}\n";
        let rendered = render(source.into(), json!({"messages": [" a ", "{{ 1 + 1 }}"]}));
        assert_eq!(rendered.unwrap(), "<s>\na;\n{{ 1 + 1 }};\n");
    }

    #[test]
    fn a_generation_block_leaves_only_its_content() {
        let source = "a {%- generation %}b{% endgeneration -%} c";
        assert_eq!(render(source.into(), json!({})).unwrap(), "abc");
    }

    #[test]
    fn tojson_writes_what_python_writes() {
        let value = json!({"v": {"z": [1, "<é>"], "a": null}});
        let flat = render("{{ v | tojson }}".into(), value.clone());
        assert_eq!(flat.unwrap(), r#"{"z": [1, "<é>"], "a": null}"#);
        let indented = render("{{ v.z | tojson(indent=4) }}".into(), value);
        assert_eq!(indented.unwrap(), "[\n    1,\n    \"<é>\"\n]");
    }

    #[test]
    fn tools_select_the_template_meant_for_them() {
        let named = json!([
            {"name": "default", "template": "plain"},
            {"name": "tool_use", "template": "with tools"},
        ]);
        assert_eq!(render(named.clone(), json!({"tools": null})).unwrap(), "plain");
        assert_eq!(render(named, json!({"tools": [1]})).unwrap(), "with tools");
    }

    #[test]
    fn a_template_can_refuse_a_conversation_in_its_own_words() {
        let refusal = render("{{ raise_exception('roles must alternate') }}".into(), json!({}));
        assert!(refusal.unwrap_err().to_string().contains("roles must alternate"));
    }
}
