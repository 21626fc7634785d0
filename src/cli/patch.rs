//! `muster patch`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::apply::{self, Manner};
use super::session::{Hosts, Output, Target};
use super::{Error, Global};
use crate::config::patch::{self, Edit};
use crate::config::source::{self, Source};
use crate::config::{self, Context, Invalid};
use crate::report;

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Edits {
    /// Set a key; the value is YAML
    #[arg(long, value_name = "PATH=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Take a key out
    #[arg(long, value_name = "PATH")]
    unset: Vec<String>,
    /// Apply a JSON merge patch
    #[arg(short, long, value_name = "JSON")]
    patch: Vec<String>,
    /// Add a flag to the hosts' installFlags
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    add_flag: Vec<String>,
    /// Take a flag, or entries of one, from the hosts' installFlags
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
    target: Target,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    manner: Manner,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("it needs an `=`")
}

impl Edits {
    /// The edits to the file as a whole, and those to the selected hosts. Removals go before additions.
    fn sorted(self) -> (Vec<Edit>, Vec<Edit>) {
        let general = self
            .unset
            .into_iter()
            .map(Edit::Unset)
            .chain(self.patch.into_iter().map(Edit::Merge));
        let of_hosts = self
            .remove_flag
            .into_iter()
            .map(Edit::RemoveFlag)
            .chain(self.add_flag.into_iter().map(Edit::AddFlag));
        let set = self
            .set
            .into_iter()
            .map(|(path, value)| Edit::Set(path, value));
        (
            general.chain(set).collect(),
            of_hosts
                .chain(
                    self.env
                        .into_iter()
                        .map(|(name, value)| Edit::Env(name, value)),
                )
                .collect(),
        )
    }
}

/// Locks the directories of the files. A file's own lock would be lost when it is replaced.
fn lock(sources: &[Source]) -> Result<Vec<File>, Error> {
    let mut directories = std::collections::BTreeSet::new();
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
    let (old, mut file) = (
        path.metadata()?,
        tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?,
    );
    file.write_all(content)?;
    // Only root may give a file away; for anyone else it becomes their own, as it does in an editor.
    let _ = std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
    file.as_file().set_permissions(old.permissions())?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

/// Makes the edits in whichever source has the cluster, and returns its position.
fn edit(sources: &mut [Source], edits: &[Edit], hosts: &[usize]) -> Result<usize, Invalid> {
    for (i, source) in sources.iter_mut().enumerate() {
        if let Some(text) = patch::apply(&source.text, edits, hosts)
            .map_err(|error| Invalid::file(&source.name, error.to_string()))?
        {
            source.text = text;
            return Ok(i);
        }
    }
    Err(Invalid::file(
        &sources[0].name,
        "no document in it is a k0sctl `Cluster`",
    ))
}

pub async fn run(
    Args {
        edits,
        apply,
        target,
        mut hosts,
        manner,
    }: Args,
    global: &Global,
) -> Result<(), Error> {
    let (general, of_hosts) = edits.sorted();
    if of_hosts.is_empty() && !hosts.hosts.is_empty() {
        return Err(Error::usage(
            "--hosts goes with --add-flag, --remove-flag or --env",
        ));
    }
    let locks = lock(&source::read_all(&target.files.config)?)?;
    let (original, context) = (
        source::read_all(&target.files.config)?,
        Context::from_environment(target.files.k0s_version.clone()),
    );
    let mut sources = original.clone();
    // Loading notes the secrets that the diff has to mask. The file may be invalid, if this edit mends it.
    let _ = config::load(&sources, &context);
    let edited = edit(&mut sources, &general, &[])?;
    if !of_hosts.is_empty() {
        let picked = hosts
            .selector()
            .pick(&config::load(&sources, &context)?.cluster.hosts, |_| None)
            .map_err(|error| Error::usage(error.to_string()))?;
        edit(
            &mut sources,
            &of_hosts,
            &(0..picked.len())
                .filter(|&i| picked[i])
                .collect::<Vec<usize>>(),
        )?;
    }
    let loaded = config::load(&sources, &context).inspect_err(|_| {
        report::err("The result would be invalid, so the file is left as it is.")
    })?;
    loaded
        .warnings
        .iter()
        .filter(|_| !apply || target.dry_run)
        .for_each(report::err);

    let (old, new) = (&original[edited], &sources[edited]);
    let print = if manner.output == Output::Json {
        report::err
    } else {
        report::out
    };
    let diff = patch::diff::unified(&new.name, &old.text, &new.text);
    print(if diff.is_empty() {
        format!(
            "{} is unchanged: it already says so, or has no such key or flag.",
            old.name
        )
    } else {
        diff.clone()
    });
    if let Some(path) = new
        .path
        .as_ref()
        .filter(|_| !target.dry_run && !diff.is_empty())
    {
        replace(path, &new.bytes()).map_err(Error::io(&new.name))?;
    }
    drop(locks);
    if !apply || target.dry_run {
        return Ok(());
    }
    if !general.is_empty() {
        hosts.hosts.clear();
    }
    apply::run(
        apply::Args {
            target,
            hosts,
            manner,
            ..apply::Args::default()
        },
        global,
    )
    .await
}
