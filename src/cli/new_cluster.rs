//! The arguments for what goes into a new cluster, and what comes out of it.

use std::path::{Path, PathBuf};

use super::archive::{self, LocalArchive};
use super::kubeconfig::file::Current;
use super::{Error, kubeconfig};
use crate::exec::Driver;

// A doc comment here would replace the help of the commands that use it.
#[derive(clap::Args, Clone, Default)]
pub struct NewCluster {
    /// Restore this backup into a new cluster: a local archive, one from `backup --list`, or `latest`
    #[arg(long, value_name = "FILE")]
    restore_from: Option<PathBuf>,
    #[command(flatten)]
    identity: archive::Identity,
    /// Add the cluster to this kubeconfig afterwards, as its current context
    #[arg(long, value_name = "FILE")]
    kubeconfig_out: Option<PathBuf>,
    /// The server URL in that kubeconfig
    #[arg(long, value_name = "URL")]
    kubeconfig_api_address: Option<String>,
    /// The user's name in that kubeconfig
    #[arg(long, value_name = "NAME")]
    kubeconfig_user: Option<String>,
    /// The cluster's name in that kubeconfig
    #[arg(long, value_name = "NAME")]
    kubeconfig_cluster: Option<String>,
}

impl NewCluster {
    /// Finds now what would otherwise fail after the hosts have changed.
    pub fn check(&self) -> Result<(), Error> {
        if let Some(path) = &self.kubeconfig_out {
            kubeconfig::file::read(path)?;
        }
        if let Some(parent) = self.kubeconfig_out.as_deref().and_then(Path::parent)
            && parent != Path::new("")
            && !parent.is_dir()
        {
            return Err(Error::usage(format!(
                "--kubeconfig-out: there is no directory {}",
                parent.display()
            )));
        }
        Ok(())
    }

    pub async fn backup(&self, driver: &Driver) -> Result<Option<LocalArchive>, Error> {
        match &self.restore_from {
            Some(name) => archive::locate(driver, name, &self.identity)
                .await
                .map(Some),
            None => Ok(None),
        }
    }

    /// For after the run, so its error never says that nothing was changed.
    pub async fn write_kubeconfig(&self, driver: &Driver) -> Result<(), Error> {
        let Some(path) = &self.kubeconfig_out else {
            return Ok(());
        };
        let names = kubeconfig::Names {
            address: self.kubeconfig_api_address.clone(),
            user: self.kubeconfig_user.clone(),
            cluster: self.kubeconfig_cluster.clone(),
        };
        let written = match kubeconfig::fetch(driver, &names).await {
            Ok(config) => kubeconfig::file::write(path, &config, Current::Switch).map(drop),
            Err(error) => Err(error),
        };
        written.map_err(|error| {
            Error::failed(format!(
                "the run is complete, but {} was not written: {error}\n`muster kubeconfig --merge` writes it.",
                path.display()
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inside::sim::{Sim, block_on};

    #[test]
    fn a_kubeconfig_that_is_not_written_does_not_deny_the_run() {
        block_on(async {
            let sim = Sim::new(0, &["controller"]);
            let new_cluster = NewCluster {
                kubeconfig_out: Some(sim.kept_file()),
                ..NewCluster::default()
            };
            let driver = sim.driver(std::sync::Arc::new(|_| {}));
            let error = new_cluster.write_kubeconfig(&driver).await.unwrap_err();
            let text = error.explain();
            assert!(
                text.contains("the run is complete") && !text.contains("was changed"),
                "{text}"
            );
        });
    }
}
