//! `k0s backup` and `k0s restore`, for a cluster on etcd.

use crate::controller::etcdctl;
use crate::flags::Flags;
use crate::{Result, config, hostname, run, run_words};

pub fn save(flags: &Flags) -> Result {
    config::running()?;
    let (data_dir, work) = (flags.data_dir(), tempfile::tempdir()?);
    let work = work.path().display();
    etcdctl(
        &format!("{data_dir}/pki"),
        "https://127.0.0.1:2379",
        &format!("snapshot save {work}/etcd-snapshot.db"),
    )?;
    let archive = format!(
        "{}/k0s_backup_0.tar.gz",
        flags.get("save-path").ok_or("--save-path is required")?
    );
    run(&format!(
        "tar -czf {archive} -C {work} etcd-snapshot.db -C {data_dir} pki"
    ))
    .map(drop)
}

pub fn restore(archive: &str, flags: &Flags) -> Result {
    if config::running().is_ok() {
        return Err(
            "k0s seems to be running! k0s must be down during the restore operation".into(),
        );
    }
    let data_dir = flags.data_dir();
    std::fs::create_dir_all(data_dir)?;
    run_words(&["tar", "-xzf", archive, "-C", data_dir])?;
    let peer = config::address(
        &config::load("/etc/k0s/k0s.yaml")?,
        "/spec/storage/etcd/peerAddress",
    )?;
    let member = format!(
        "--name {0} --initial-cluster {0}=https://{peer}:2380 --initial-advertise-peer-urls https://{peer}:2380",
        hostname()
    );
    run(&format!(
        "etcdutl snapshot restore {data_dir}/etcd-snapshot.db --data-dir {data_dir}/etcd {member}"
    ))?;
    Ok(std::fs::remove_file(format!(
        "{data_dir}/etcd-snapshot.db"
    ))?)
}
