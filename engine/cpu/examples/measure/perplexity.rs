//! Perplexity on a text, cut into windows that are each read from an empty context.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use tokenizers::Tokenizer;
use weir_compute::{BLOCK_TOKENS, Batch, Runner};

use crate::model::{LIMITS, Model, Precision};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder, or a repository in the Hugging Face cache.
    model: String,
    text: PathBuf,
}

pub(crate) fn run(args: &Args) -> Result<serde_json::Value> {
    let model = Model::find(&args.model)?;
    let text = std::fs::read_to_string(&args.text)
        .with_context(|| format!("cannot read {}", args.text.display()))?;
    let tokens = tokenize(&model, &text)?;
    let bf16 = perplexity(&model, Precision::Bf16, &tokens)?;
    let int8 = perplexity(&model, Precision::Int8, &tokens)?;
    let rise = int8 / bf16 - 1.0;
    eprintln!("| Model | Tokens | BF16 | int8 | Change |\n|---|--:|--:|--:|--:|");
    eprintln!(
        "| {} | {} | {bf16:.3} | {int8:.3} | {:+.2}% |",
        model.name,
        tokens.len(),
        100.0 * rise
    );
    Ok(
        serde_json::json!({ "model": model.name, "tokens": tokens.len(), "bf16": bf16, "int8": int8, "rise": rise }),
    )
}

fn tokenize(model: &Model, text: &str) -> Result<Vec<u32>> {
    let tokenizer = Tokenizer::from_file(model.folder.join("tokenizer.json"))
        .map_err(|error| anyhow!(error))?;
    let tokens = tokenizer.encode(text, false).map_err(|error| anyhow!(error))?.get_ids().to_vec();
    ensure!(tokens.len() > 1, "the text is too short to predict anything in");
    Ok(tokens)
}

fn perplexity(model: &Model, precision: Precision, tokens: &[u32]) -> Result<f64> {
    let mut decoder = model.load(precision.backend(None)?)?;
    let blocks: Vec<u32> = (0..(LIMITS.max_context / BLOCK_TOKENS) as u32).collect();
    let mut surprises = Vec::new();
    for window in tokens.chunks(LIMITS.max_context) {
        for (step, inputs) in window[..window.len() - 1].chunks(LIMITS.max_sequences).enumerate() {
            // Only a sequence's last row has logits, so each token poses as a sequence.
            let (mut batch, first) = (Batch::default(), step * LIMITS.max_sequences);
            for (position, &token) in (first..).zip(inputs) {
                batch.push(&[token], position, &blocks, true);
            }
            let logits = decoder.logits(&batch)?;
            let rows = logits.chunks(model.config.vocab_size).zip(&window[first + 1..]);
            surprises.extend(rows.map(|(logits, &next)| surprise(logits, next)));
        }
    }
    Ok((surprises.iter().sum::<f64>() / surprises.len() as f64).exp())
}

/// The negative log-probability of `token`.
fn surprise(logits: &[f32], token: u32) -> f64 {
    let chosen = logits[token as usize];
    logits.iter().map(|logit| f64::from(logit - chosen).exp()).sum::<f64>().ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "A weir is a low wall built across a river. Unlike a dam, it is meant to be \
        overflowed: the water rises behind it until it spills over the crest, and then carries on \
        downstream at the same rate as before. Millers built them to keep a steady head of water \
        above their wheels, and boatmen relied on them to keep shallow reaches deep enough for a \
        loaded barge in summer. Engineers later found another use. Because the depth of the water \
        on the crest depends only on how much is passing, a ruler fixed to the bank a little way \
        upstream is enough to measure the flow of a whole river. A notch cut in the shape of a \
        triangle makes small flows easier to read, while a broad crest of concrete stands up \
        better to floods and to the branches that they bring down. There are costs as well. Silt \
        settles in the slow water above the wall and has to be dredged out every few years. Fish \
        that swim upstream to spawn may be unable to leap it, so a modern weir usually has a \
        ladder of small pools at one side. The smooth wave at its foot looks harmless, but it \
        turns back on itself and can hold a swimmer under, which is why canoeists are told to \
        land well above it and carry their boats around.";

    #[weir_test_needs::needs_downloads]
    #[test]
    fn int8_raises_the_perplexity_of_smollm2_by_under_two_percent() {
        let model = Model::find("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
        let tokens = tokenize(&model, TEXT).unwrap();
        let [bf16, int8] = [Precision::Bf16, Precision::Int8]
            .map(|precision| perplexity(&model, precision, &tokens).unwrap());
        println!("BF16 {bf16:.3}, int8 {int8:.3}");
        assert!((5.0..50.0).contains(&bf16), "the model does not read English: {bf16}");
        assert!(int8 != bf16 && int8 < 1.02 * bf16, "BF16 {bf16}, int8 {int8}");
    }
}
