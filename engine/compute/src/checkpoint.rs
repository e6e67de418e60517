//! Where weights come from: safetensors files, or a seeded generator.

mod read_ahead;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::{Component, Path};
use std::sync::Arc;

use memmap2::{Mmap, MmapOptions};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use safetensors::SafeTensors;
use serde::Deserialize;

use self::read_ahead::ReadAhead;
use crate::config::read_json;
use crate::{Dtype, Error, USE_VLLM, Weight};

const SINGLE_FILE: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

/// Hands a model its tensors by name.
pub trait WeightSource {
    /// The tensor `name`, which must have `shape`: `[length]` or `[rows, columns]`.
    fn weight(&self, name: &str, shape: &[usize]) -> Result<Weight<'_>, Error>;

    /// Says that the tensors whose names start with `prefix` will be asked for soon.
    fn read_ahead(&self, _prefix: &str) {}

    /// Says that the tensors handed out so far have been copied, so their memory may go.
    fn release(&self) {}
}

/// A model's safetensors files, one or sharded, mapped into memory.
pub struct Checkpoint {
    files: Vec<(Arc<File>, Mmap)>,
    tensors: HashMap<String, Entry>,
    read_ahead: ReadAhead,
}

struct Entry {
    file: usize,
    dtype: safetensors::Dtype,
    shape: Vec<usize>,
    bytes: Range<usize>,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let mut checkpoint =
            Self { files: Vec::new(), tensors: HashMap::new(), read_ahead: ReadAhead::default() };
        for name in Self::file_names(folder)? {
            let path = folder.join(name);
            checkpoint.add(&path).map_err(|cause| {
                Error::Checkpoint(format!(
                    "cannot read {}: {cause}; the model needs complete safetensors weights",
                    path.display()
                ))
            })?;
        }
        Ok(checkpoint)
    }

    /// The weight files of the model in `folder`: those its index lists, if it has one.
    pub fn file_names(folder: &Path) -> Result<BTreeSet<String>, Error> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }

        let path = folder.join(SHARD_INDEX);
        if !path.exists() {
            return Ok([SINGLE_FILE.to_owned()].into());
        }
        let names: BTreeSet<_> = read_json::<Index>(&path)?.weight_map.into_values().collect();
        let inside =
            |name: &str| Path::new(name).components().all(|c| matches!(c, Component::Normal(_)));
        match names.iter().find(|name| !inside(name)) {
            Some(name) => Err(Error::Checkpoint(format!(
                "{SHARD_INDEX} names {name:?}, which is outside the model's folder"
            ))),
            None => Ok(names),
        }
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    fn add(&mut self, path: &Path) -> Result<(), Box<dyn std::error::Error>> {
        let file = File::open(path)?;
        let map = map(&file, &MmapOptions::new())?;
        let (header_length, metadata) = SafeTensors::read_metadata(&map)?;
        let data = size_of::<u64>() + header_length;
        for (name, info) in metadata.tensors() {
            let (start, end) = info.data_offsets;
            let entry = Entry {
                file: self.files.len(),
                dtype: info.dtype,
                shape: info.shape.clone(),
                bytes: data + start..data + end,
            };
            self.tensors.insert(name, entry);
        }
        self.files.push((Arc::new(file), map));
        Ok(())
    }
}

fn map(file: &File, part: &MmapOptions) -> std::io::Result<Mmap> {
    // SAFETY: the mapping is only read. A checkpoint must not be rewritten while it loads; the
    // hub's cache never does that, as it names files by their content.
    let map = unsafe { part.map(file)? };
    // A hint: each fault then reads megabytes, for a fraction of the processor time.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Ok(map)
}

impl WeightSource for Checkpoint {
    fn weight(&self, name: &str, shape: &[usize]) -> Result<Weight<'_>, Error> {
        let mismatch = |what: String| {
            Error::Checkpoint(format!("{what}; the weights do not belong to this config.json"))
        };
        let entry = self
            .tensors
            .get(name)
            .ok_or_else(|| mismatch(format!("the checkpoint has no tensor {name}")))?;
        if entry.shape != shape {
            return Err(mismatch(format!("{name} has shape {:?}, not {shape:?}", entry.shape)));
        }
        let dtype = match entry.dtype {
            safetensors::Dtype::F32 => Dtype::F32,
            safetensors::Dtype::F16 => Dtype::F16,
            safetensors::Dtype::BF16 => Dtype::Bf16,
            other => {
                return Err(Error::Unsupported(format!(
                    "{name} is stored as {other:?}; use a BF16, F16 or F32 checkpoint, or {USE_VLLM}"
                )));
            }
        };
        let (rows, columns) = rows_and_columns(shape);
        let bytes = Cow::Borrowed(&self.files[entry.file].1[entry.bytes.clone()]);
        Ok(Weight { dtype, rows, columns, bytes })
    }

    fn read_ahead(&self, prefix: &str) {
        let mut entries: Vec<_> =
            self.tensors.iter().filter(|(name, _)| name.starts_with(prefix)).collect();
        entries.sort_by_key(|(_, entry)| (entry.file, entry.bytes.start));
        for (_, entry) in entries {
            self.read_ahead.request(&self.files[entry.file].0, entry.bytes.clone());
        }
    }

    /// Unmaps the pages read so far, or a loaded model would be resident twice.
    fn release(&self) {
        for (_, map) in &self.files {
            // SAFETY: the mapping is a read-only view of a file, so a page that is used
            // again is read again with the same content.
            let _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }
}

/// Weights of any shape, scaled so that activations stay near 1: `--load-format dummy`.
/// A tensor's values depend only on the seed and its name.
pub struct RandomWeights {
    pub seed: u64,
    pub dtype: Dtype,
}

impl RandomWeights {
    /// Larger tensors repeat, so that billions of weights are ready in seconds. The count
    /// is prime, which keeps their rows distinct.
    const DISTINCT_VALUES: usize = 1_048_573;
}

impl WeightSource for RandomWeights {
    fn weight(&self, name: &str, shape: &[usize]) -> Result<Weight<'_>, Error> {
        let (rows, columns) = rows_and_columns(shape);
        let mut hasher = DefaultHasher::new();
        (self.seed, name).hash(&mut hasher);
        let mut random = SmallRng::seed_from_u64(hasher.finish());
        let (centre, spread) = match shape {
            [_] if name.ends_with("bias") => (0.0, 0.2),
            [_] => (1.0, 0.2),
            _ => (0.0, (3.0 / columns as f32).sqrt()),
        };
        let values: Vec<f32> = (0..(rows * columns).min(Self::DISTINCT_VALUES))
            .map(|_| centre + random.random_range(-spread..spread))
            .collect();
        let pattern = Weight::from_f32(&values, 1, self.dtype).bytes;
        let length = rows * columns * self.dtype.bytes();
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length).map_err(|_| {
            Error::Device(format!("there is not enough memory for {name}, of {length} bytes"))
        })?;
        while bytes.len() < length {
            bytes.extend_from_slice(&pattern[..pattern.len().min(length - bytes.len())]);
        }
        Ok(Weight { dtype: self.dtype, rows, columns, bytes: bytes.into() })
    }
}

fn rows_and_columns(shape: &[usize]) -> (usize, usize) {
    shape.split_last().map_or((1, 1), |(&columns, rows)| (rows.iter().product(), columns))
}
