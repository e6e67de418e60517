//! `weir simulate`: its arguments, output and exit status. What it computes is tested in `sim/`.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

fn simulate(trace: &str, args: &str) -> (TempDir, Output) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("trace.csv"), trace).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command.args(["simulate", "trace.csv"]).args(args.split(' ')).current_dir(&folder);
    let output = command.output().unwrap();
    (folder, output)
}

/// Ten minutes of work for about two and a half replicas.
fn trace() -> String {
    let rows = (0..3000).map(|index| format!("{},12000,300\n", f64::from(index) / 5.0));
    format!("seconds,prompt_tokens,output_tokens\n{}", rows.collect::<String>())
}

#[test]
fn json_has_every_run_and_the_plot_is_written() {
    let (folder, output) =
        simulate(&trace(), "--policy weir --policy fixed --format json --plot out.svg");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let results = report["results"].as_array().unwrap();
    assert_eq!(results[0]["policy"], "weir");
    assert_eq!(results[0]["attainment"], 1.0);
    let best = results[1..].iter().find(|result| result["best"] == true).unwrap();
    assert_eq!(best["setting"], "3 replicas");
    assert_eq!(best["meanReplicas"], 3.0);
    assert!(results.iter().any(|result| result["attainment"].as_f64().unwrap() < 0.99));
    assert!(fs::read_to_string(folder.path().join("out.svg")).unwrap().starts_with("<svg"));
}

#[test]
fn the_table_marks_a_miss_and_decisions_come_with_reasons() {
    let (_folder, output) = simulate(&trace(), "--policy weir --policy fixed=1 --decisions");
    let text = String::from_utf8(output.stdout).unwrap();
    for part in ["Short of the goal of 99%", "always full", "10 → ", "Demand is 2."] {
        assert!(text.contains(part), "no `{part}` in {text}");
    }
}

#[test]
fn a_fixed_size_beyond_the_limits_is_shown_as_it_ran() {
    let (_, output) = simulate(&trace(), "--policy fixed=5 --max-replicas 3 --format json");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["results"][0]["setting"], "3 replicas");
}

#[test]
fn a_setup_that_a_real_fleet_could_not_have_gets_a_warning() {
    let warnings = |args| String::from_utf8(simulate(&trace(), args).1.stderr).unwrap();
    assert!(warnings("--policy weir --kv-cache-tokens 10").contains("raise --kv-cache-tokens"));
    assert!(warnings("--policy weir --min-replicas 0 --no-gateway").contains("drop --no-gateway"));
    assert_eq!(warnings("--policy weir"), "");
}

#[test]
fn only_a_measured_profile_caches_prefixes_and_a_flag_overrides_its_number() {
    let row = |index| {
        let (millis, ids) = (index * 100 + index * index % 97, "[1, 2, 3, 4, 5, 6, 7, 8, 9]");
        format!(
            r#"{{"timestamp": {millis}, "input_length": 5000, "output_length": 1, "hash_ids": {ids}}}"#
        )
    };
    let trace = (0..3000).map(row).collect::<Vec<_>>().join("\n");
    let demand = |args: &str| {
        let (_, output) = simulate(&trace, &format!("--policy weir --format json {args}"));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        report["results"][0]["meanDemandReplicas"].as_f64().unwrap()
    };
    // Ten prompts a second, of which 392 tokens are not in a whole block.
    assert!(demand("--prefill-token-time 100us") > 4.5);
    let cached = demand("--prefill-token-time 100us --profile llama-8b-h100 --engine sglang");
    assert!((0.35..0.55).contains(&cached), "{cached}");
}

#[test]
fn clients_that_give_up_are_reported() {
    let (_, output) =
        simulate(&trace(), "--policy fixed=1 --client-timeout 10s --client-retries 1");
    assert!(String::from_utf8(output.stdout).unwrap().contains("Under fixed, clients gave up on"));
}

#[test]
fn bad_input_exits_with_2_and_names_its_cause() {
    let broken = "seconds,prompt_tokens,output_tokens\n0,10,10\n1,ten,10\n";
    for (trace, args, cause) in [
        (broken, "--policy weir", "trace.csv, line 3: prompt_tokens `ten`"),
        (&trace(), "--policy hpa", "choose from weir"),
        (&trace(), "--plot trace.csv", "ends in .svg"),
        (&trace(), "--min-replicas 9 --max-replicas 3", "no fewer than"),
        (&trace(), "--warm-up 1h", "shorten it"),
        (&trace(), "--profile h100", "llama-8b-h100"),
        (&trace(), "--engine triton", "sglang"),
        (&trace(), "--client-timeout 0s", "at least 0.1 s"),
        (&trace(), "--client-retries 2", "--client-timeout"),
    ] {
        let (_folder, output) = simulate(trace, args);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && message.contains(cause), "{message}");
    }
}
