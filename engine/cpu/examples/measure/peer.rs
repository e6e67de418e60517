//! llama.cpp, driven through its own converter and its own benchmark.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::model::{Model, Precision};
use crate::speed::Workload;

pub(crate) struct Peer {
    bench: PathBuf,
    gguf: PathBuf,
    threads: usize,
}

impl Peer {
    /// Converts the model into `checkout`'s build folder, unless that was done before.
    pub(crate) fn prepare(
        checkout: &Path,
        python: &Path,
        model: &Model,
        precision: Precision,
        threads: usize,
    ) -> Result<Self> {
        let bench = checkout.join("build/bin/llama-batched-bench");
        let cache = fs::read_to_string(checkout.join("build/CMakeCache.txt")).unwrap_or_default();
        ensure!(
            bench.exists()
                && cache.contains("GGML_NATIVE:BOOL=ON")
                && cache.contains("CMAKE_BUILD_TYPE:STRING=Release"),
            "{} is not a native release build; in the checkout, run `cmake -B build -DGGML_NATIVE=ON \
             -DCMAKE_BUILD_TYPE=Release && cmake --build build --target llama-batched-bench`",
            bench.display()
        );
        let format = match precision {
            Precision::Bf16 => "bf16",
            Precision::Int8 => "q8_0",
        };
        let gguf = checkout.join(format!("build/{}-{format}.gguf", model.name));
        if !gguf.exists() {
            let partial = gguf.with_extension("partial");
            let mut convert = Command::new(python);
            convert.arg(checkout.join("convert_hf_to_gguf.py")).arg(&model.folder);
            output(convert.args(["--outtype", format, "--outfile"]).arg(&partial))?;
            fs::rename(partial, &gguf)?;
        }
        Ok(Self { bench, gguf, threads })
    }

    pub(crate) fn tokens_per_second(&self, workload: Workload) -> Result<f64> {
        let Workload { streams, prompt, generated, .. } = workload;
        let mut bench = Command::new(&self.bench);
        bench.arg("--model").arg(&self.gguf).args(["--output-format", "jsonl"]);
        let numbers = [
            ("--threads", self.threads),
            ("--ctx-size", streams * (prompt + generated + 1).next_multiple_of(256)),
            ("-npp", prompt),
            // With none it prints a NaN, which is not JSON.
            ("-ntg", generated.max(1)),
        ];
        for (flag, number) in numbers {
            bench.arg(flag).arg(number.to_string());
        }
        bench.arg("-npl").arg(vec![streams.to_string(); workload.runs()].join(","));
        let printed = output(&mut bench)?;
        let result = printed
            .lines()
            .rev()
            .find_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        let field = if generated == 0 { "speed_pp" } else { "speed_tg" };
        result
            .and_then(|result| result[field].as_f64())
            .with_context(|| format!("{bench:?} printed no {field}"))
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?} failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
