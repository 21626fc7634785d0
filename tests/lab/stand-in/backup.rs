//! `k0s backup` and `k0s restore`. The etcd that stands in for kine is saved behind SQLite's header.

use serde_json::Value;

use crate::controller::{KINE_DIRECTORY, KINE_FILE, etcdctl};
use crate::flags::Flags;
use crate::{Result, STATUS, config, hostname, run, run_words, write};

const SNAPSHOT: &str = "etcd-snapshot.db";
const KINE: &str = "kine-state-backup.db";
const CONFIG: &str = "/etc/k0s/k0s.yaml";

fn sqlite_header() -> [u8; 32] {
    let mut header = [0; 32];
    header[..17].copy_from_slice(b"SQLite format 3\0\x02");
    header
}

fn is_kine(config: &Value) -> bool {
    let kind = config["spec"]["storage"]["type"].as_str();
    kind.map_or(config["single"] == true, |kind| kind == "kine")
}

pub fn save(flags: &Flags) -> Result {
    let running = config::running()?;
    let (data_dir, work) = (flags.data_dir(), tempfile::tempdir()?);
    let work = work.path().display();
    etcdctl(
        &format!("{data_dir}/pki"),
        "https://127.0.0.1:2379",
        &format!("snapshot save {work}/{SNAPSHOT}"),
    )?;
    let mut database = SNAPSHOT;
    if is_kine(&running) {
        let snapshot = std::fs::read(format!("{work}/{SNAPSHOT}"))?;
        std::fs::write(
            format!("{work}/{KINE}"),
            [&sqlite_header()[..], &snapshot].concat(),
        )?;
        database = KINE;
    }
    std::fs::copy(CONFIG, format!("{work}/k0s.yaml"))?;
    let archive = format!(
        "{}/k0s_backup_0.tar.gz",
        flags.get("save-path").ok_or("--save-path is required")?
    );
    run(&format!(
        "tar -czf {archive} -C {work} {database} k0s.yaml -C {data_dir} pki"
    ))
    .map(drop)
}

/// As in k0s, the archive's own k0s.yaml says which database to restore, and with what peer address.
pub fn restore(archive: &str, flags: &Flags) -> Result {
    if std::os::unix::net::UnixStream::connect(STATUS).is_ok() {
        return Err(
            "k0s seems to be running! k0s must be down during the restore operation".into(),
        );
    }
    let (data_dir, work) = (flags.data_dir(), tempfile::tempdir()?);
    let work = work.path().display().to_string();
    run_words(&["tar", "-xzf", archive, "-C", &work])?;
    let config = config::load(&format!("{work}/k0s.yaml"))?;
    std::fs::copy(
        format!("{work}/k0s.yaml"),
        flags.get("config-out").ok_or("--config-out is required")?,
    )?;
    let mut directory = "etcd";
    if is_kine(&config) {
        let database = std::fs::read(format!("{work}/{KINE}"))?;
        std::fs::write(
            format!("{work}/{SNAPSHOT}"),
            &database[sqlite_header().len()..],
        )?;
        write(&format!("{data_dir}/{KINE_FILE}"), database)?;
        directory = KINE_DIRECTORY;
    }
    let peer = config::address(&config, "/spec/storage/etcd/peerAddress")?;
    // k0s gives no token. With etcd's default, the member would have the IDs that it had in the old cluster.
    let member = format!(
        "--initial-cluster-token= --name {0} --initial-cluster {0}=https://{peer}:2380 --initial-advertise-peer-urls https://{peer}:2380",
        hostname()
    );
    std::fs::create_dir_all(data_dir)?;
    run(&format!(
        "etcdutl snapshot restore {work}/{SNAPSHOT} --data-dir {data_dir}/{directory} {member}"
    ))?;
    run(&format!("cp -a {work}/pki {data_dir}")).map(drop)
}
