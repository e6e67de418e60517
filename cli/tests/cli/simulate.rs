//! `weir simulate`: its arguments, output and exit status. What it computes is tested in `sim/`.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

fn simulate(trace: &str, args: &str) -> (TempDir, Output) {
    simulate_with(trace, args.split(' '))
}

fn simulate_with<'a>(trace: &str, args: impl Iterator<Item = &'a str>) -> (TempDir, Output) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("trace.csv"), trace).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command.args(["simulate", "trace.csv"]).args(args).current_dir(&folder);
    let output = command.output().unwrap();
    (folder, output)
}

/// Ten minutes of work for about two and a half replicas.
fn trace() -> String {
    let rows = (0..3000).map(|index| format!("{},12000,300\n", f64::from(index) / 5.0));
    format!("seconds,prompt_tokens,output_tokens\n{}", rows.collect::<String>())
}

/// Two minutes of the same, and then three of less. Two replicas fall behind and catch up.
fn overload() -> String {
    let arrival = |index: f64| index / 5.0 + (index - 600.0).max(0.0) / 5.0;
    let rows = (0..1050).map(|index| format!("{},12000,300\n", arrival(index.into())));
    format!("seconds,prompt_tokens,output_tokens\n{}", rows.collect::<String>())
}

fn first_result((_folder, output): (TempDir, Output)) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["results"][0].take()
}

fn with_schedule(schedule: &str, args: &str) -> (TempDir, Output) {
    simulate_with(&trace(), ["--schedule", schedule].into_iter().chain(args.split(' ')))
}

fn assert_refused((_folder, output): (TempDir, Output), cause: &str) {
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && message.contains(cause), "no `{cause}`: {message}");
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
    for part in ["Short of the goal of 99%", "always full", "10 → ", "Demand peaked at 2."] {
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
        // Were all prompts alike, no reading could tell a step's fixed cost from its tokens'.
        let length = 4700 + index * index % 601;
        format!(
            r#"{{"timestamp": {millis}, "input_length": {length}, "output_length": 1, "hash_ids": {ids}}}"#
        )
    };
    let trace = (0..3000).map(row).collect::<Vec<_>>().join("\n");
    let demand = |args: &str| {
        let (_, output) = simulate(&trace, &format!("--policy weir --format json {args}"));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        report["results"][0]["meanDemandReplicas"].as_f64().unwrap()
    };
    // Ten prompts a second, of which about 392 tokens are not in a whole block.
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
fn an_objective_puts_on_time_requests_first_unless_max_late_wait_is_zero() {
    let run = |args: &str| {
        let args = format!("--policy weir --max-replicas 2 --warm-up 0s --format json{args}");
        let result = first_result(simulate(&overload(), &args));
        ["attainment", "longestWaitSeconds"].map(|field| result[field].as_f64().unwrap())
    };
    let ([plain, plain_wait], [zero, _]) = (run(""), run(" --objective --max-late-wait 0s"));
    let [attainment, wait] = run(" --objective");
    assert!(attainment > plain + 0.2 && wait > plain_wait, "{attainment} and {wait} s, {plain}");
    assert!((zero - plain).abs() < 0.02, "{zero} against {plain}");
    let [_, bounded_wait] = run(" --objective --max-late-wait 60s");
    assert!((60.0..65.0).contains(&bounded_wait), "{bounded_wait}");
}

#[test]
fn a_schedule_raises_the_minimum_only_while_the_trace_is_in_its_window() {
    let schedule =
        r#"{days: [Mon], start: "09:00", end: "17:00", timeZone: Europe/Berlin, minReplicas: 8}"#;
    let [inside, outside] = ["2024-01-01T08:00:00Z", "2024-01-01T16:30:00Z"].map(|start| {
        let args =
            format!("--policy weir --initial-replicas 3 --format json --trace-start {start}");
        first_result(with_schedule(schedule, &args))["meanReplicas"].as_f64().unwrap()
    });
    assert!(inside == 8.0 && outside < 5.0, "{inside} and {outside}");
}

#[test]
fn a_misspelt_schedule_is_refused_with_what_to_write_instead() {
    for (fields, cause) in [
        (r#"start: "09:00", timezone: UTC"#, "unknown field `timezone`"),
        (r#"start: "09:00", timezone: UTC"#, "timeZone"),
        (r#"start: "09:00", timeZone: Europe/Berlni"#, "not a time zone; use an IANA name"),
        (r#"start: "09:00", days: [Mom]"#, "not a day; use Mon"),
        ("start: 9am", r#"start must be a time from "00:00""#),
    ] {
        let schedule = format!(r#"{{{fields}, end: "17:00", minReplicas: 6}}"#);
        assert_refused(with_schedule(&schedule, "--policy weir"), cause);
    }
}

#[test]
fn the_llm_d_recipe_is_tuned_like_any_other_peer() {
    let (_folder, output) = simulate(&trace(), "--policy llm-d --format json");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let results = report["results"].as_array().unwrap();
    let best = results.iter().find(|result| result["best"] == true).unwrap();
    assert!(results.len() > 1 && best["policy"] == "llm-d", "{report}");
    assert!(best["setting"].as_str().unwrap().contains("of the KV cache"), "{best}");
    assert!(best["attainment"].as_f64().unwrap() >= 0.99, "{best}");
}

#[test]
fn columns_and_their_unit_can_be_named_and_an_inferred_unit_is_told() {
    let run = |trace, args: &str| {
        let (_folder, output) = simulate(trace, &format!("--policy weir --format json{args}"));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        (report["spanSeconds"].as_f64().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    let (own, columns) = ("t,a,b\n0,5,5\n1800,5,5\n", " --columns time=t,prompt=a,output=b");
    assert_eq!(run(own, &format!("{columns} --time-unit s")), (1800.0, String::new()));
    assert_refused(simulate(own, columns.trim()), "say which with --time-unit");
    let (span, note) = run("timestamp,input_length,output_length\n0,5,5\n1800,5,5\n", "");
    assert!(span == 1.8 && note.contains("in milliseconds") && note.contains("1.8 s"), "{note}");
}

#[test]
fn service_tiers_report_flex_work_and_let_it_wait_behind_the_rest() {
    let class = |index: usize| if index.is_multiple_of(3) { "a,flex" } else { "b,default" };
    let rows = overload();
    let rows = rows.lines().skip(1).enumerate().map(|(at, row)| format!("{row},{}\n", class(at)));
    let trace =
        format!("seconds,prompt_tokens,output_tokens,team,class\n{}", String::from_iter(rows));
    let fleet = "--policy weir --min-replicas 2 --max-replicas 2 --warm-up 0s";
    let run = |args| simulate(&trace, &format!("{fleet} --columns tenant=team,tier=class {args}"));

    let alike = run("--format json");
    assert!(String::from_utf8_lossy(&alike.1.stderr).contains("add --service-tiers"));
    let (alike, tiered) = (first_result(alike), first_result(run("--format json --service-tiers")));
    assert_eq!(alike["flex"], Value::Null);
    assert_eq!(tiered["flex"]["requests"], 350);
    assert_eq!(tiered["flex"]["attainment"], 1.0);
    assert!(tiered["attainment"].as_f64() > alike["attainment"].as_f64(), "{tiered} {alike}");
    let flex_wait = tiered["flex"]["p99TimeToFirstTokenSeconds"].as_f64();
    assert!(flex_wait > tiered["longestWaitSeconds"].as_f64(), "{tiered}");
    let text = String::from_utf8(run("--service-tiers").1.stdout).unwrap();
    assert!(text.contains("100.00% of 350 flex requests began within 10m"), "{text}");
}

#[test]
fn bad_input_exits_with_2_and_names_its_cause() {
    let broken = "seconds,prompt_tokens,output_tokens\n0,10,10\n1,ten,10\n";
    for (trace, args, cause) in [
        (broken, "--policy weir", "trace.csv, line 3: prompt_tokens `ten`"),
        ("\0\0\0\0", "--policy weir", "it is not text"),
        (&trace(), "--time-unit h", "choose s, ms, us or ns"),
        (&trace(), "--since 2d", "cannot be used with"),
        (&trace(), "--policy hpa", "choose from weir"),
        (&trace(), "--plot trace.csv", "ends in .svg"),
        (&trace(), "--min-replicas 9 --max-replicas 3", "no fewer than"),
        (&trace(), "--warm-up 1h", "shorten it"),
        (&trace(), "--profile h100", "llama-8b-h100"),
        (&trace(), "--engine triton", "sglang"),
        (&trace(), "--client-timeout 0s", "at least 0.1 s"),
        (&trace(), "--client-retries 2", "--client-timeout"),
        (&trace(), "--objective --goal 100%", "no fleet can promise 100%"),
        (&trace(), "--objective --deadline 0s", "--deadline above 0"),
        (&trace(), "--objective --time-per-output-token 0s", "must be above 0"),
        (&trace(), "--objective --max-queue-delay 1s", "cannot be used with"),
        (&trace(), "--max-late-wait 1m", "--objective"),
        (&trace(), "--trace-start 2024-01-01T00:00:00Z", "--schedule"),
    ] {
        assert_refused(simulate(trace, args), cause);
    }
}
