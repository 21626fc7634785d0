//! The arguments that several commands share.

use std::time::Duration;

use clap::builder::FalseyValueParser;

use super::{Error, until};
use crate::config::select::Selector;
use crate::config::{self, Cluster, LoadContext, PreflightCheck, Taint, source};
use crate::k0s::Version;
use crate::plan::{Code, Consents, Intent, Prunable};
use crate::report::{self, OutputMode};
use crate::text::some_of;

// A doc comment on one of these structs would replace the help of the commands that use it.

#[derive(clap::Args, Clone, Default)]
pub struct ConfigPaths {
    /// A file, directory or glob, or - for standard input; may be repeated [default: k0sctl.yaml]
    #[arg(short, long, value_name = "PATH")]
    pub config: Vec<String>,
}

impl ConfigPaths {
    pub fn load(&self) -> Result<Cluster, Error> {
        Files {
            paths: self.clone(),
            k0s_version: None,
        }
        .load()
    }
}

// The config, for a command that the k0s version matters to.
#[derive(clap::Args, Clone, Default)]
pub struct Files {
    #[command(flatten)]
    pub paths: ConfigPaths,
    /// Use this k0s version, whatever the file says
    #[arg(long, value_name = "VERSION")]
    pub k0s_version: Option<Version>,
}

impl Files {
    pub fn context(&self) -> LoadContext<'static> {
        LoadContext::from_environment(self.k0s_version.clone())
    }

    pub fn load(&self) -> Result<Cluster, Error> {
        self.load_from(&source::read_all(&self.paths.config)?)
    }

    pub fn load_from(&self, sources: &[source::SourceText]) -> Result<Cluster, Error> {
        let loaded = config::load(sources, &self.context())?;
        for warning in &loaded.warnings {
            report::err(warning);
        }
        Ok(loaded.cluster)
    }
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Concurrency {
    /// Hosts to work on at once [default: 30]
    #[arg(id = "concurrency", long, value_name = "N")]
    pub limit: Option<usize>,
}

impl Concurrency {
    /// As in k0sctl, a zero leaves the file's setting.
    pub fn laid_over(self, mut cluster: Cluster) -> Cluster {
        if let Some(limit @ 1..) = self.limit {
            cluster.options.limit = limit;
        }
        cluster
    }
}

// The config, for a command that works on many hosts as they are.
#[derive(clap::Args, Clone, Default)]
pub struct Fleet {
    #[command(flatten)]
    paths: ConfigPaths,
    #[command(flatten)]
    concurrency: Concurrency,
}

impl Fleet {
    pub fn load(&self) -> Result<Cluster, Error> {
        Ok(self.concurrency.laid_over(self.paths.load()?))
    }
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct DryRun {
    /// Show what would be done, and do nothing
    #[arg(id = "dry_run", long = "dry-run", env = "DRY_RUN", value_parser = FalseyValueParser::new(), hide_env_values = true)]
    pub is_on: bool,
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Force {
    /// Do not ask for confirmation
    #[arg(id = "force", long)]
    pub is_on: bool,
}

/// A switch that k0sctl's command of the same name has, and that has no effect here.
pub fn k0sctl_switch(name: &'static str) -> clap::Arg {
    clap::Arg::new(name)
        .long(name)
        .hide(true)
        .action(clap::ArgAction::SetTrue)
}

/// Such a flag with a duration.
pub fn k0sctl_duration(name: &'static str) -> clap::Arg {
    clap::Arg::new(name)
        .long(name)
        .hide(true)
        .value_parser(humantime::parse_duration)
}

// The config, for a command that plans to bring hosts in line with it.
#[derive(clap::Args, Clone, Default)]
pub struct ConnectArgs {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub concurrency: Concurrency,
    #[arg(long, hide = true, value_parser = humantime::parse_duration)]
    pub default_timeout: Option<Duration>,
}

impl ConnectArgs {
    pub fn load(&self) -> Result<Cluster, Error> {
        let mut cluster = self.concurrency.laid_over(self.files.load()?);
        if let Some(timeout) = self.default_timeout
            && !timeout.is_zero()
        {
            cluster.options.health_timeout = timeout;
        }
        Ok(cluster)
    }
}

#[derive(clap::Args, Clone, Default)]
pub struct Hosts {
    /// Only these hosts: names, addresses, roles, groups, globs or labels (tier=web); ! leaves out; may be repeated or comma-separated
    #[arg(long, value_name = "SELECTOR", value_delimiter = ',')]
    pub hosts: Vec<String>,
}

impl Hosts {
    pub fn selector(&self) -> Selector {
        Selector::new(&self.hosts)
    }
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Prune {
    /// Delete the files and objects that muster created and the config no longer lists, or only one kind
    #[arg(long, value_name = "KIND", num_args = 0..=1, require_equals = true)]
    prune: Option<Option<Prunable>>,
}

impl Prune {
    pub fn intent(self) -> Intent {
        Intent {
            prune: self.prune.is_some(),
            prune_only: self.prune.flatten(),
            ..Intent::default()
        }
    }
}

#[derive(clap::Args, Clone, Default)]
pub struct Preflight {
    /// Skip a preflight check; may be repeated or comma-separated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub skip_preflight: Vec<PreflightCheck>,
}

#[derive(clap::Args, Clone, Default)]
pub struct Allow {
    /// Accept the loss that a refusal names by this code; may be repeated or comma-separated
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = consent)]
    pub allow: Vec<Code>,
}

impl Allow {
    pub fn consents(&self) -> Consents {
        self.allow.iter().copied().collect()
    }
}

fn consent(text: &str) -> Result<Code, String> {
    let found = Code::consents().find(|code| code.to_string() == text);
    found.ok_or_else(|| {
        format!(
            "the codes that take a consent are {}",
            some_of(Code::consents(), usize::MAX)
        )
    })
}

/// Lays `--no-wait` and `--skip-preflight` over the file's options, alike for a plan and a run.
pub fn waive(cluster: &mut Cluster, no_wait: bool, preflight: &Preflight) {
    let options = &mut cluster.options;
    options.wait &= !no_wait;

    options.skipped_preflight.extend(&preflight.skip_preflight);
}

/// The form of a result that is not a plan.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum TextOrJson {
    #[default]
    Text,
    Json,
}

/// The form of a plan, or of a run's output.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Output {
    /// The plan's format; in a run, text or one JSON event a line
    #[arg(
        short = 'o',
        long = "output",
        value_name = "OUTPUT",
        value_enum,
        default_value_t
    )]
    pub format: Format,
    /// Show each host's steps in the plan
    #[arg(short, long)]
    pub verbose: bool,
}

impl Output {
    pub fn detail(self) -> report::plan::Detail {
        if self.verbose {
            report::plan::Detail::Steps
        } else {
            report::plan::Detail::Changes
        }
    }

    pub fn mode(self) -> Result<OutputMode, Error> {
        match self.format {
            Format::Text => Ok(OutputMode::Text(self.detail())),
            Format::Json => Ok(OutputMode::Json),
            Format::Markdown => Err(Error::usage(
                "-o markdown is for a plan, and goes with --dry-run",
            )),
        }
    }
}

// How nodes are drained, for a command that restarts them.
#[derive(clap::Args, Clone, Default)]
pub struct Draining {
    /// Do not drain nodes before they restart
    #[arg(long)]
    pub no_drain: bool,
    /// Drain nodes even for a change that their pods are safe from
    #[arg(long, conflicts_with = "no_drain")]
    pub full_drain: bool,
    /// Taint a node once it is drained
    #[arg(long, value_name = "KEY=VALUE:EFFECT")]
    evict_taint: Option<Taint>,
}

impl Draining {
    pub fn laid_over(&self, mut cluster: Cluster) -> Cluster {
        let options = &mut cluster.options;
        options.drain.enabled &= !self.no_drain;
        options.drain.full |= self.full_drain;
        options.evict_taint = self.evict_taint.clone().or(options.evict_taint.take());
        cluster
    }
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Window {
    /// Begin no host that cannot finish by then: 06:00, 2027-03-01T06:00 or 45m. The next run resumes
    #[arg(long, value_name = "TIME", value_parser = until::parse)]
    pub until: Option<jiff::Timestamp>,
}

// How a rollout goes, for every command that makes one.
#[derive(clap::Args, Clone, Default)]
pub struct Rollout {
    #[command(flatten)]
    pub dry_run: DryRun,
    /// Do not wait for new nodes to be Ready, nor for a new cluster's charts
    #[arg(long)]
    pub no_wait: bool,
    /// Hosts that receive large files at once [default: 5]
    #[arg(long, value_name = "N")]
    pub concurrent_uploads: Option<usize>,
    #[command(flatten)]
    pub preflight: Preflight,
    #[command(flatten)]
    pub allow: Allow,
    #[command(flatten)]
    pub output: Output,
}

impl Rollout {
    pub fn load(&self, target: &ConnectArgs) -> Result<Cluster, Error> {
        let mut cluster = target.load()?;
        waive(&mut cluster, self.no_wait, &self.preflight);
        if let Some(uploads @ 1..) = self.concurrent_uploads {
            cluster.options.uploads = uploads;
        }
        Ok(cluster)
    }
}
