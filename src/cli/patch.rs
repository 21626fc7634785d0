//! `muster patch`.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::options::{ConnectArgs, Draining, Format, Hosts, Rollout};
use super::{Error, Global, apply, session};
use crate::config::select::NoMatch;
use crate::config::source::{self, SourceText};
use crate::config::{self, Cluster, HostId, Invalid, Loaded};
use crate::edit::patch::{self, Edit, PatchScope, effect};
use crate::observe::local;
use crate::plan::selection;
use crate::report;
use crate::text::some_of;

#[derive(clap::Args, Default)]
#[group(required = true, multiple = true)]
struct Edits {
    /// Set a key, or with --hosts a key of those hosts; the value is YAML
    #[arg(long, value_name = "PATH=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Remove a key, or with --hosts a key of those hosts
    #[arg(long, value_name = "PATH")]
    unset: Vec<String>,
    /// Apply a JSON merge patch
    #[arg(short, long, value_name = "JSON")]
    patch: Vec<String>,
    /// Add a flag to the hosts' installFlags
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    add_flag: Vec<String>,
    /// Remove a flag, or entries of one, from the hosts' installFlags
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    remove_flag: Vec<String>,
    /// Set a variable in the hosts' environment
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    edits: Edits,
    /// Roll the change out
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    target: ConnectArgs,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    draining: Draining,
    #[command(flatten)]
    rollout: Rollout,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("it needs an `=`")
}

impl Edits {
    /// The edits to the file as a whole, and those to the selected hosts. Removals go before additions.
    fn sorted(self, hosts: &Hosts) -> (Vec<Edit>, Vec<Edit>) {
        let is_general = |path: &str| hosts.hosts.is_empty() || patch::is_from_top(path);
        let (mut general, mut of_hosts) = (Vec::new(), Vec::new());
        for path in self.unset {
            if is_general(&path) {
                general.push(Edit::Unset(path));
            } else {
                of_hosts.push(Edit::UnsetOnHosts(path));
            }
        }
        general.extend(self.patch.into_iter().map(Edit::Merge));
        for (path, value) in self.set {
            if is_general(&path) {
                general.push(Edit::Set(path, value));
            } else {
                of_hosts.push(Edit::SetOnHosts(path, value));
            }
        }
        of_hosts.extend(self.remove_flag.into_iter().map(Edit::RemoveFlag));
        of_hosts.extend(self.add_flag.into_iter().map(Edit::AddFlag));
        for (name, value) in self.env {
            of_hosts.push(Edit::Env(name, value));
        }
        (general, of_hosts)
    }
}

/// Locks the directories of the files. A file's own lock would be lost when it is replaced.
fn lock(sources: &[SourceText]) -> Result<Vec<File>, Error> {
    let mut directories = BTreeSet::new();
    for source in sources {
        let path = source.path.as_ref().ok_or_else(|| {
            Error::usage("patch edits a file in place, so it cannot read standard input")
        })?;
        directories.extend(
            path.canonicalize()
                .map_err(Error::io(&source.name))?
                .parent()
                .map(Path::to_owned),
        );
    }
    directories
        .iter()
        .map(|directory| {
            File::open(directory)
                .and_then(|file| file.lock().map(|()| file))
                .map_err(Error::io(directory.display()))
        })
        .collect()
}

/// Replaces the file that `path` is or links to, keeping its mode and owner.
fn replace(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let path = path.canonicalize()?;
    let old = path.metadata()?;
    local::replace(&path, content, |file| {
        // Only root may give a file away; for anyone else it becomes their own, as it does in an editor.
        let _ = std::os::unix::fs::fchown(file, Some(old.uid()), Some(old.gid()));
        file.set_permissions(old.permissions())
    })
}

fn edit(sources: &mut [SourceText], edits: &[Edit], scope: &PatchScope) -> Result<(), Invalid> {
    let texts: Vec<&str> = sources.iter().map(|source| source.text.as_str()).collect();
    let edited = patch::apply(&texts, edits, scope)
        .map_err(|(file, error)| Invalid::file(&sources[file].name, error.to_string()))?;
    for (source, text) in sources.iter_mut().zip(edited) {
        source.text = text;
    }
    Ok(())
}

/// Asks the cluster which hosts `--hosts` means. `None` if the file alone tells.
async fn pick_live(
    args: &Args,
    general: &[Edit],
    global: &Global,
) -> Result<Option<BTreeSet<HostId>>, Error> {
    let selector = args.hosts.selector();
    if args.hosts.hosts.is_empty() {
        return Ok(None);
    }
    let files = &args.target.files;
    let mut sources = source::read_all(&files.paths.config)?;
    edit(&mut sources, general, &PatchScope::default())?;
    let context = files.context();
    let cluster = config::load(&sources, &context)?.cluster;
    let offline = selection::select(&selector, &cluster, None);
    if !selector.has_labels() && !matches!(offline, Err(NoMatch::Term(_))) {
        return Ok(None);
    }
    session::look(cluster, global, async |session| {
        Ok(Some(session.driver.observe(&selector).await?.selected))
    })
    .await
}

/// Fails or warns if an edit made in a group does not reach a picked host. `meant` is the cluster
/// with the same edits in each host's own entry.
fn check_effect(
    edited: &Cluster,
    meant: &Cluster,
    picked: &BTreeSet<HostId>,
    edits: &[Edit],
) -> Result<(), Error> {
    let (mut keeping, mut overruling) = (Vec::new(), Vec::new());
    for host in picked.iter().map(|id| &edited[*id]) {
        if effect::keeps_removed_flag(host, edits) {
            keeping.push(&host.name);
        } else if effect::overrules(host, &meant[host.id], edits) {
            overruling.push(&host.name);
        }
    }
    if !keeping.is_empty() {
        return Err(Error::usage(format!(
            "{} would keep the flag, which a group gives. Name that group in --hosts",
            some_of(keeping, 4)
        )));
    }
    if !overruling.is_empty() {
        report::warning(format!(
            "{}: its own entry, or a later group, has another value, and wins",
            some_of(overruling, 4)
        ));
    }
    Ok(())
}

/// Fails if the edit adds a mistake. One that the file had before may stay, as the cluster may run with it.
fn without_new_mistakes(after: Loaded, before: Option<&Loaded>) -> Result<Loaded, Invalid> {
    let Some(before) = before else {
        return Ok(after);
    };
    let mut old: Vec<&String> = before
        .cluster
        .mistakes
        .iter()
        .map(|mistake| &mistake.message)
        .collect();
    let mut errors = Vec::new();
    for mistake in &after.cluster.mistakes {
        match old.iter().position(|message| **message == mistake.message) {
            Some(position) => {
                old.remove(position);
            }
            None => errors.push(mistake.diagnostic(true)),
        }
    }
    if errors.is_empty() {
        Ok(after)
    } else {
        Err(Invalid(errors))
    }
}

/// Edits the files, unless this is a dry run, and shows the difference.
fn patch_file(
    args: &Args,
    general: &[Edit],
    of_hosts: &[Edit],
    live: Option<BTreeSet<HostId>>,
) -> Result<(), Error> {
    let files = &args.target.files;
    let _locks = lock(&source::read_all(&files.paths.config)?)?;
    let original = source::read_all(&files.paths.config)?;
    let context = files.context();
    let mut sources = original.clone();
    // Loading notes the secrets that the diff has to mask. The file may be invalid, if this edit mends it.
    let before = config::load(&sources, &context).ok();
    edit(&mut sources, general, &PatchScope::default())?;
    if !of_hosts.is_empty() {
        let cluster = config::load(&sources, &context)?.cluster;
        let picked = match live {
            Some(picked) => picked,
            None => selection::select(&args.hosts.selector(), &cluster, None)?,
        };
        let scope = PatchScope::of(&args.hosts.selector(), &picked, &cluster);
        let mut host_by_host = sources.clone();
        edit(&mut sources, of_hosts, &scope)?;
        if !cluster.groups.is_empty() {
            edit(
                &mut host_by_host,
                of_hosts,
                &PatchScope::of_hosts(scope.hosts),
            )?;
            let [edited, meant] = [&sources, &host_by_host].map(|all| config::load(all, &context));
            if let (Ok(edited), Ok(meant)) = (edited, meant) {
                check_effect(&edited.cluster, &meant.cluster, &picked, of_hosts)?;
            }
        }
    }
    let loaded = config::load(&sources, &context);
    let loaded = loaded
        .and_then(|after| without_new_mistakes(after, before.as_ref()))
        .inspect_err(|_| {
            report::err("The result would be invalid, so the file is left as it is.")
        })?;
    // An apply gives the warnings itself.
    if !args.apply || args.rollout.dry_run.is_on {
        for warning in &loaded.warnings {
            report::err(warning);
        }
    }

    let print = if args.rollout.output.format == Format::Json {
        report::err
    } else {
        report::out
    };
    let mut changed: Vec<(&SourceText, &SourceText)> = original.iter().zip(&sources).collect();
    changed.retain(|(old, new)| old.text != new.text);
    if changed.is_empty() {
        print(format!(
            "{} is unchanged: what you set is there already, and what you remove is not.",
            some_of(original.iter().map(|source| &source.name), 3)
        ));
    }
    for (old, new) in changed {
        print(patch::diff::unified(&new.name, &old.text, &new.text));
        if let Some(path) = &new.path
            && !args.rollout.dry_run.is_on
        {
            replace(path, &new.bytes()).map_err(Error::io(&new.name))?;
        }
    }
    Ok(())
}

pub async fn run(mut args: Args, global: &Global) -> Result<(), Error> {
    let (general, of_hosts) = std::mem::take(&mut args.edits).sorted(&args.hosts);
    if of_hosts.is_empty() && !args.hosts.hosts.is_empty() {
        return Err(Error::usage(
            "--hosts goes with --add-flag, --remove-flag, --env, or a key of a host, as in `--set reset=true`",
        ));
    }
    if args.rollout.output.format == Format::Markdown {
        return Err(Error::usage(
            "-o markdown is for a plan, and patch prints none",
        ));
    }
    let live = pick_live(&args, &general, global).await?;
    patch_file(&args, &general, &of_hosts, live)?;
    if !args.apply || args.rollout.dry_run.is_on {
        return Ok(());
    }
    let args = apply::Args {
        target: args.target,
        hosts: args.hosts,
        draining: args.draining,
        rollout: args.rollout,
        ..apply::Args::default()
    };
    apply::run(args, global).await
}
