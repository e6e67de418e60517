//! Mistakes in a spec that the API server or the engine would report late, or obscurely.

use serde_json::Value;
use weir_crds::{ENGINE_PORT, Model};

use super::InvalidSpec;
use crate::text::clipped;

const SUFFIXES: [&str; 16] =
    ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

pub(super) fn check(model: &Model, template: &Value) -> Result<(), InvalidSpec> {
    check_quantities(&template["spec"])?;
    if port(&model.spec.engine.args).is_some_and(|port| port.parse() != Ok(ENGINE_PORT)) {
        return Err(InvalidSpec::Port);
    }
    let is_served = |name: &String| model.served_names().contains(name);
    let adapter = lora_adapters(&model.spec.engine.args).find(is_served);
    adapter.map_or(Ok(()), |name| Err(InvalidSpec::AdapterAsServedName(name)))
}

fn check_quantities(pod: &Value) -> Result<(), InvalidSpec> {
    let items = |list| pod[list].as_array().into_iter().flatten();
    let resources = items("containers").chain(items("initContainers")).flat_map(|container| {
        ["requests", "limits"].into_iter().flat_map(move |kind| {
            let amounts = container["resources"][kind].as_object().into_iter().flatten();
            amounts.map(move |(name, amount)| (format!("resources.{kind}.{name}"), amount))
        })
    });
    let volumes = items("volumes");
    let sizes = volumes.map(|it| ("emptyDir.sizeLimit".to_owned(), &it["emptyDir"]["sizeLimit"]));
    for (field, amount) in resources.chain(sizes) {
        if let Some(text) = amount.as_str().filter(|text| !suits(&field, text.trim())) {
            return Err(InvalidSpec::Quantity { field, text: clipped(text, 32) });
        }
    }
    Ok(())
}

/// `512m` of memory is half a byte, and no container starts in that.
fn suits(field: &str, text: &str) -> bool {
    let is_millibytes = text.strip_suffix('m').is_some_and(|it| it.parse::<u16>().is_ok());
    is_quantity(text) && !(field == "resources.limits.memory" && is_millibytes)
}

fn is_quantity(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_exponent = suffix.strip_prefix(['e', 'E']).is_some_and(|it| it.parse::<i32>().is_ok());
    let number = &unsigned[..unsigned.len() - suffix.len()];
    number.parse::<f64>().is_ok() && (is_exponent || SUFFIXES.contains(&suffix))
}

/// The last one counts, in every engine.
fn port(args: &[String]) -> Option<&str> {
    args.iter().enumerate().rev().find_map(|(at, arg)| match arg.strip_prefix("--port")? {
        "" => args.get(at + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

/// The names in vLLM's `--lora-modules`, each given as `name=path` or as JSON.
fn lora_adapters(args: &[String]) -> impl Iterator<Item = String> {
    let mut is_in_list = false;
    let modules = args.iter().filter_map(move |arg| {
        if !arg.starts_with("--") {
            return is_in_list.then_some(arg.as_str());
        }
        let (flag, value) = arg.split_once('=').map_or((&**arg, None), |(a, b)| (a, Some(b)));
        is_in_list = flag.replace('_', "-") == "--lora-modules";
        value.filter(|_| is_in_list)
    });
    modules.filter_map(|module| match serde_json::from_str::<Value>(module) {
        Ok(json) => json["name"].as_str().map(str::to_owned),
        Err(_) => module.split_once('=').map(|(name, _)| name.to_owned()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_those_of_kubernetes() {
        for text in ["2", "2Gi", "2G", "500m", "0.5", ".5", "1e3", "1E-3", "1E", "+1Ki"] {
            assert!(is_quantity(text), "{text}");
        }
        for text in ["2GB", "2gi", "2 Gi", "2K", "Gi", "", "1.2.3", "1e", "two"] {
            assert!(!is_quantity(text), "{text}");
        }
    }

    #[test]
    fn a_memory_limit_in_thousandths_of_a_byte_is_a_mistake_unless_kubernetes_wrote_it() {
        assert!(!suits("resources.limits.memory", "512m"));
        assert!(suits("resources.limits.memory", "1288490188800m"));
        assert!(suits("resources.limits.cpu", "512m"));
    }

    #[test]
    fn the_port_is_found_in_each_form_of_the_flag() {
        for (args, expected) in
            [("--port 1 --x", Some("1")), ("--port 1 --port=2", Some("2")), ("--ports 1", None)]
        {
            assert_eq!(port(&Vec::from_iter(args.split(' ').map(str::to_owned))), expected);
        }
    }

    #[test]
    fn adapters_are_found_in_each_form_of_the_flag() {
        let args =
            ["--lora-modules", "a=/a", r#"{"name": "b"}"#, "--x", "y=z", "--lora_modules=c=/c"];
        assert_eq!(Vec::from_iter(lora_adapters(&args.map(str::to_owned))), ["a", "b", "c"]);
    }
}
