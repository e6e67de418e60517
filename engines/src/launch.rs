//! How an engine is started and stopped.

use std::net::{IpAddr, Ipv4Addr};

use crate::Limits;

/// What a Model asks of each replica.
pub struct Replica<'a> {
    pub weights: Weights<'a>,
    pub port: u16,
    pub served_names: &'a [String],
    pub gpus: i32,
    /// The user's own arguments.
    pub args: &'a [String],
    /// The user has named an image.
    pub has_image: bool,
}

#[derive(Clone, Copy)]
pub enum Weights<'a> {
    Hub { repository: &'a str, revision: Option<&'a str> },
    Path(&'a str),
}

pub struct Launch {
    /// Replaces the image's entrypoint, unless empty.
    pub command: &'static [&'static str],
    pub env: &'static [(&'static str, &'static str)],
    /// PyTorch passes tensors through /dev/shm, and compiles kernels beside its own files.
    pub uses_pytorch: bool,
    /// No other user can start its default image.
    pub image_needs_root: bool,
    /// It finishes its requests on SIGTERM. One that aborts them must be idle before it gets it.
    pub drains_itself: bool,
    /// Its images are released with Weir, so their names lack a registry and a tag.
    pub has_weir_images: bool,
    /// The flag without which it serves no metrics.
    pub metrics_flag: Option<&'static str>,
    pub(crate) cpu_image: &'static str,
    pub(crate) gpu_image: &'static str,
    /// The flag before a hub name, and before a path. Empty for a positional argument.
    pub(crate) hub_flag: &'static str,
    pub(crate) path_flag: &'static str,
    pub(crate) revision_flag: Option<&'static str>,
    pub(crate) host_flag: &'static str,
    pub(crate) served_names: ServedNames,
    /// The flag that spreads the model over several GPUs, then all that say how to split it.
    pub(crate) parallel_flags: &'static [&'static str],
    /// The flags that set its [`Limits`], if it tells those nowhere else.
    pub(crate) max_sequences_flag: Option<&'static str>,
    pub(crate) batch_tokens_flag: Option<&'static str>,
    pub(crate) args: &'static [&'static str],
    pub(crate) cpu_args: &'static [&'static str],
    pub(crate) gpu_args: &'static [&'static str],
    pub(crate) cpu_memory: Option<MemoryBound>,
    /// Why it cannot run such a replica.
    pub(crate) refusal: fn(&Replica<'_>) -> Option<&'static str>,
}

/// For an engine that takes most of the machine's memory when it runs on the CPU.
pub(crate) struct MemoryBound {
    pub(crate) variable: (&'static str, &'static str),
    /// The flags with which a user sets a bound of their own.
    pub(crate) flags: &'static [&'static str],
}

pub(crate) enum ServedNames {
    All(&'static str),
    /// It reports this name, and answers to any.
    First(&'static str),
    Ignored,
}

impl Launch {
    /// What most engines have in common.
    pub(crate) const USUAL: Self = Self {
        command: &[],
        env: &[],
        uses_pytorch: false,
        image_needs_root: false,
        drains_itself: false,
        has_weir_images: false,
        metrics_flag: None,
        cpu_image: "",
        gpu_image: "",
        hub_flag: "",
        path_flag: "",
        revision_flag: Some("--revision"),
        host_flag: "--host",
        served_names: ServedNames::All("--served-model-name"),
        parallel_flags: &[],
        max_sequences_flag: None,
        batch_tokens_flag: None,
        args: &[],
        cpu_args: &[],
        gpu_args: &[],
        cpu_memory: None,
        refusal: |_| None,
    };

    /// Empty if there is no default.
    pub fn image(&self, gpus: i32) -> &'static str {
        if gpus > 0 { self.gpu_image } else { self.cpu_image }
    }

    /// Whether its arguments keep it off any GPU that the pod got in some other way.
    pub fn is_held_to_cpu(&self, gpus: i32) -> bool {
        gpus == 0 && !self.cpu_args.is_empty()
    }

    /// The variable that bounds its memory on the CPU, unless it needs none with these `args`.
    pub fn cpu_memory_bound(&self, args: &[String]) -> Option<(&'static str, &'static str)> {
        let bound = self.cpu_memory.as_ref()?;
        bound.flags.iter().all(|flag| values(args, flag).is_empty()).then_some(bound.variable)
    }

    /// [`Self::args_on`] every IPv4 address.
    pub fn args(&self, replica: &Replica<'_>) -> Result<Vec<String>, &'static str> {
        self.args_on(Ipv4Addr::UNSPECIFIED.into(), replica)
    }

    /// Ours first, then the user's. An error is a sentence that says what to change.
    pub fn args_on(
        &self,
        host: IpAddr,
        replica: &Replica<'_>,
    ) -> Result<Vec<String>, &'static str> {
        if let Some(refusal) = (self.refusal)(replica) {
            return Err(refusal);
        }
        if self.image(replica.gpus).is_empty() && !replica.has_image {
            return Err(
                "this engine's default image needs a GPU: set gpus, or name a CPU engine.image",
            );
        }
        let mut args = self.weights_args(replica.weights)?;
        args.extend(owned(&[
            self.host_flag,
            &host.to_string(),
            "--port",
            &replica.port.to_string(),
        ]));
        match (&self.served_names, replica.served_names) {
            (ServedNames::All(flag), names) => args.extend([&owned(&[flag]), names].concat()),
            (ServedNames::First(flag), [name, ..]) => args.extend(owned(&[flag, name])),
            _ => {}
        }
        args.extend(self.metrics_flag.map(str::to_owned));
        args.extend(owned(self.args));
        let is_unset = |flag: &&str| values(replica.args, flag).is_empty();
        let device = if replica.gpus > 0 { self.gpu_args } else { self.cpu_args };
        if device.first().is_some_and(is_unset) {
            args.extend(owned(device));
        }
        if let Some(flag) = self.parallel_flags.first()
            && replica.gpus > 1
            && self.parallel_flags.iter().all(is_unset)
        {
            args.extend(owned(&[flag, &replica.gpus.to_string()]));
        }
        args.extend_from_slice(replica.args);
        Ok(args)
    }

    /// Those that the user's own arguments set.
    pub fn limits(&self, args: &[String]) -> Limits {
        let number = |flag| values(args, flag).last()?.parse().ok();
        Limits {
            max_sequences: self.max_sequences_flag.and_then(number),
            batch_tokens: self.batch_tokens_flag.and_then(number),
        }
    }

    fn weights_args(&self, weights: Weights<'_>) -> Result<Vec<String>, &'static str> {
        Ok(match weights {
            Weights::Path(path) => owned(&[self.path_flag, path]),
            Weights::Hub { repository, revision: None } => owned(&[self.hub_flag, repository]),
            Weights::Hub { repository, revision: Some(revision) } => {
                let flag = self
                    .revision_flag
                    .ok_or("this engine cannot download a revision: remove the @ part of source")?;
                owned(&[self.hub_flag, repository, flag, revision])
            }
        })
    }
}

/// What `args` give to `flag`, as `flag value` or `flag=value`.
pub(crate) fn values<'a>(args: &'a [String], flag: &str) -> Vec<&'a str> {
    let value = |(at, arg): (usize, &'a String)| match arg.strip_prefix(flag)? {
        "" => Some(args.get(at + 1).map_or("", String::as_str)),
        rest => rest.strip_prefix('='),
    };
    args.iter().enumerate().filter_map(value).collect()
}

fn owned(args: &[&str]) -> Vec<String> {
    args.iter().filter(|arg| !arg.is_empty()).map(|arg| (*arg).to_owned()).collect()
}
