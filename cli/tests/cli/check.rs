//! `weir check`: its arguments, output and exit status. What it finds is tested in `check/`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const STALE: &str =
    "groups:\n- rules:\n  - {alert: Full, expr: 'vllm:gpu_cache_usage_perc > 0.9'}\n";
const SCRAPE: &str = "# TYPE vllm:kv_cache_usage_perc gauge\nvllm:kv_cache_usage_perc 0.5\n";

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

/// The exit status and standard output. Standard input is the folder's `stdin`, if it has one.
fn check(folder: &TempDir, args: &str) -> (i32, String) {
    let input = fs::File::open(folder.path().join("stdin")).map_or(Stdio::null(), Stdio::from);
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command.arg("check").args(args.split(' ')).current_dir(folder).env("NO_PROXY", "127.0.0.1");
    let output = command.stdin(input).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

/// A server that answers one request.
fn serve_once(status: &'static str, body: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(stream, "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    });
    format!("http://user:secret@{address}/metrics?token=secret")
}

#[test]
fn json_lists_the_metrics_and_the_findings() {
    let (status, output) =
        check(&folder(&[("a.yaml", STALE)]), "a.yaml --engine vllm --format json");
    let expected = json!({
        "metrics": ["vllm:gpu_cache_usage_perc"],
        "findings": [{
            "severity": "error",
            "code": "renamed-metric",
            "file": "a.yaml",
            "line": 3,
            "column": 26,
            "place": "alert \"Full\"",
            "metric": "vllm:gpu_cache_usage_perc",
            "suggestion": "vllm:kv_cache_usage_perc",
            "message": "`vllm:gpu_cache_usage_perc` was renamed to `vllm:kv_cache_usage_perc`",
        }],
        "notJudged": [],
    });
    assert_eq!((status, serde_json::from_str::<Value>(&output).unwrap()), (1, expected));
}

#[test]
fn the_schema_comes_from_a_saved_scrape_a_live_one_or_nowhere() {
    let files = folder(&[
        ("a.yaml", STALE),
        ("new.prom", SCRAPE),
        ("old.prom", "vllm:gpu_cache_usage_perc 0"),
    ]);
    assert_eq!(check(&files, "a.yaml --metrics new.prom").0, 1);
    assert_eq!(check(&files, "a.yaml --metrics new.prom --metrics old.prom").0, 0);
    assert_eq!(check(&files, &format!("a.yaml --metrics {}", serve_once("200 OK", SCRAPE))).0, 1);
    let (status, output) = check(&files, "a.yaml");
    assert!(status == 0 && output.contains("not judged"), "{output}");
}

#[test]
fn a_scrape_alone_is_held_to_its_engines_contract_and_its_budget() {
    let files = folder(&[("new.prom", SCRAPE)]);
    assert_eq!(check(&files, "--metrics new.prom").0, 0);
    assert_eq!(check(&files, "--metrics new.prom --max-series 0").0, 1);
    let (status, output) = check(&files, "--metrics new.prom --engine vllm");
    assert!(status == 1 && output.contains("vllm:num_requests_waiting"), "{output}");
}

#[test]
fn an_input_that_cannot_be_read_exits_2_and_says_why() {
    let files = folder(&[
        ("a.yaml", STALE),
        ("bad.json", "{"),
        ("pod.yaml", "kind: Pod"),
        ("bad.prom", "x 1\nx -nan"),
        ("empty.prom", ""),
    ]);
    for (args, saying) in [
        ("absent.json", "absent.json"),
        ("a.yaml bad.json", "not valid JSON"),
        ("pod.yaml", "no dashboard"),
        ("a.yaml --metrics bad.prom", "bad.prom:2"),
        ("a.yaml --metrics empty.prom", "holds no metrics"),
        (&format!("a.yaml --metrics {}", serve_once("503 Service Unavailable", "")), "503"),
    ] {
        let (status, output) = check(&files, args);
        assert!(
            status == 2 && output.contains(saying) && !output.contains("secret"),
            "{args}: {output}"
        );
    }
}

#[test]
fn a_folder_is_searched_and_a_dash_reads_standard_input() {
    let files = folder(&[
        ("a.yml", STALE),
        ("pod.yaml", "kind: Pod"),
        ("README.md", "{"),
        (".hidden.json", "{"),
        ("stdin", STALE),
    ]);
    for args in [". a.yml --engine vllm", "- --engine vllm"] {
        let (status, output) = check(&files, args);
        assert!(status == 1 && output.contains("1 error,"), "{output}");
    }
    assert_eq!(check(&files, "- --engine vllm --fix").0, 2);
}

#[test]
fn fix_rewrites_through_a_link_keeps_the_mode_and_reports_what_is_left() {
    let files =
        folder(&[("real.yaml", STALE), ("left.yaml", &STALE.replace("> 0.9", "+ vllm:gone"))]);
    let (real, link) = (files.path().join("real.yaml"), files.path().join("link.yaml"));
    fs::set_permissions(&real, fs::Permissions::from_mode(0o664)).unwrap();
    symlink(&real, &link).unwrap();

    assert_eq!(check(&files, "link.yaml --engine vllm --fix").0, 0);
    assert_eq!(fs::read_to_string(&real).unwrap(), STALE.replace("gpu_", "kv_"));
    assert!(link.is_symlink() && real.metadata().unwrap().permissions().mode() & 0o777 == 0o664);

    let (status, output) = check(&files, "left.yaml --engine vllm --fix");
    assert!(status == 1 && output.contains("1 error,"), "{output}");
}

#[test]
fn github_gets_one_annotation_a_finding_whatever_the_file_holds() {
    let text =
        STALE.replace("Full", "\"100%\\n::stop-commands::x\"").replace("> 0.9", "> node_load1");
    let files = folder(&[("a,b.yaml", &text), ("stdin", STALE)]);
    let (status, output) = check(&files, ". - --engine vllm --format github");
    let message =
        "`vllm:gpu_cache_usage_perc` was renamed to `vllm:kv_cache_usage_perc`%0Ain alert";
    let help = "%0Awrite `vllm:kv_cache_usage_perc`";
    let expected = format!(
        "::error file=a%2Cb.yaml,line=3,col=48,title=renamed-metric::{message} \"100%25 ::stop-commands::x\"{help}\n\
         ::error title=renamed-metric::<stdin>:3: {message} \"Full\"{help}\n\
         ::notice file=a%2Cb.yaml,line=3,col=1,title=not judged::from an exporter that no scrape or schema was given for: node_load1\n\
         2 errors, 0 warnings; the queries use 2 series names\n"
    );
    assert_eq!((status, output), (1, expected));
}

#[test]
fn the_sidecars_gauges_count_as_exported_only_if_asked() {
    let files =
        folder(&[("a.yaml", &STALE.replace("gpu_cache_usage_perc", "total_tokens_in_queue"))]);
    let (status, output) = check(&files, "a.yaml --engine vllm");
    assert!(status == 1 && output.contains("--sidecar"), "{output}");
    assert_eq!(check(&files, "a.yaml --engine vllm --sidecar").0, 0);
}

#[test]
fn a_cluster_is_never_fixed_and_its_flags_need_it() {
    let files = folder(&[("a.yaml", STALE)]);
    for args in ["--cluster --fix", "a.yaml --namespace a", "a.yaml --context a"] {
        assert_eq!(check(&files, args), (2, String::new()), "{args}");
    }
}
