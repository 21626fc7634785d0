//! Saves what a rebuild keeps of the old cluster, and restores it in the new one.

mod restore;

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

pub use restore::Restorer;

use crate::api::Objects;
use crate::digest;
use crate::exec::context::{Context, StepError};
use crate::facts::kept::CA_FILES;
use crate::host::{Op, answer};
use crate::k8s::objects::ObjectId;
use crate::observe::local::{self, LocalError, at};
use crate::plan::{Code, SaveKept};
use crate::text::{count, some_of};

fn write(content: &impl Serialize, path: &Path) -> Result<(), LocalError> {
    let directory = path.parent().unwrap_or(Path::new("."));
    local::make_private_directory(directory)?;
    local::replace(path, json!(content).to_string().as_bytes(), |_| Ok(())).map_err(at(path))
}

/// No rebuild reads or deletes this file.
fn set_aside(context: &Context, objects: &[Value], beside: &Path) -> Result<(), LocalError> {
    let path = beside.with_file_name(format!("set-aside-{}.json", digest::nonce()));
    write(
        &json!({"apiVersion": "v1", "kind": "List", "items": objects}),
        &path,
    )?;
    let names = some_of(
        objects
            .iter()
            .map(|object| ObjectId::of(object).to_string()),
        6,
    );
    let problem = "differ between the cluster and an earlier rebuild's file";
    context.warn(
        None,
        Code::CopiesSetAside,
        format!(
            "copies of {names} {problem}; those that are not restored are in {}",
            path.display()
        ),
    );
    Ok(())
}

/// Adds to what an interrupted rebuild has saved.
pub async fn save(context: &Context, save: &SaveKept) -> Result<(), StepError> {
    let mut kept = local::read_kept(&save.file)?.unwrap_or_default();
    if save.objects {
        let objects = Objects::new(&context.api);
        let found = objects.kept().await?;
        if !found.mismarked.is_empty() {
            return Err(StepError::Mismarked(found.mismarked));
        }
        let rivals = kept.add(&objects.cluster_uid().await?, found.objects);
        if !rivals.is_empty() {
            set_aside(context, &rivals, &save.file)?;
        }
    }
    if let Some((host, data_dir)) = &save.ca {
        let paths = CA_FILES.map(|name| format!("{data_dir}/pki/{name}"));
        let texts = answer::texts(&context.run(*host, Op::Read(paths.to_vec())).await?);
        kept.ca = CA_FILES
            .into_iter()
            .zip(texts)
            .map(|(name, (_, text))| (name.to_owned(), text))
            .collect();
    }
    write(&kept, &save.file)?;
    let number = count(kept.objects.len(), "object");
    context.note(
        None,
        format!("{number} to keep saved to {}", save.file.display()),
    );
    Ok(())
}

pub fn delete(file: &Path) -> Result<(), LocalError> {
    match std::fs::remove_file(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(at(file)),
    }
}
