//! vLLM's flags for what this engine does not do. They are known only to be refused with a
//! remedy, and are left out of the help.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use weir_compute::USE_VLLM;

/// A feature, its flags, and the value of theirs that leaves it off.
const FEATURES: [(&str, &[&str], Option<&str>); 5] = [
    (
        "more than one GPU",
        &["tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size"],
        Some("1"),
    ),
    ("a mixture of experts", &["enable-expert-parallel"], None),
    ("LoRA", &["enable-lora", "lora-modules", "max-loras", "max-lora-rank"], None),
    (
        "speculative decoding",
        &["speculative-config", "speculative-model", "num-speculative-tokens"],
        None,
    ),
    ("a quantized KV cache", &["kv-cache-dtype"], Some("auto")),
];

pub(super) struct VllmOnly;

pub(super) fn refusal(feature: &str) -> String {
    format!("{feature} is not supported; {USE_VLLM}")
}

impl Args for VllmOnly {
    fn augment_args(command: Command) -> Command {
        command.args(FEATURES.into_iter().flat_map(|(feature, flags, off)| {
            let check = move |value: &str| {
                (Some(value) == off).then_some(()).ok_or_else(|| refusal(feature))
            };
            flags.iter().map(move |&flag| {
                let flag = Arg::new(flag).long(flag).value_name("VALUE").hide(true);
                flag.num_args(0..=1).default_missing_value("true").value_parser(check)
            })
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for VllmOnly {
    fn from_arg_matches(_: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self)
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}
