//! The backups that a host keeps, and the fence that holds a controller out of its cluster.

/// A drop-in that keeps k0s from starting. Its first line names the backup of the controller's data.
pub const FENCE: &str = "/etc/systemd/system/k0scontroller.service.d/muster-fence.conf";

pub const BACKUP_SCRIPT: &str = "/var/lib/muster/take-backup";
const BACKUP_SERVICE: &str = "/etc/systemd/system/muster-backup.service";
pub const BACKUP_TIMER: &str = "/etc/systemd/system/muster-backup.timer";
/// The files that take backups on a schedule.
pub const SCHEDULE: [&str; 3] = [BACKUP_SCRIPT, BACKUP_SERVICE, BACKUP_TIMER];
/// Why the last scheduled backup failed, until one passes.
pub const BACKUP_FAILURE: &str = "/run/muster/backup-failure";

/// An archive in muster's directory on a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredBackup {
    pub path: String,
    pub size: u64,
    pub modified: i64,
}

impl StoredBackup {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The time in its name, which outlasts a move to another controller, or else that of the file.
    pub fn taken_at(&self) -> i64 {
        let named = self
            .name()
            .split(['-', '.'])
            .find_map(|part| part.parse().ok());
        named.map_or(self.modified, jiff::Timestamp::as_second)
    }

    pub fn is_scheduled(&self) -> bool {
        self.name().starts_with("scheduled-")
    }

    /// Whether `latest` may stand for it. What a restore has replaced is nothing to go back to
    /// unasked, and one that another controller has handed over may be a stale side's.
    pub fn may_be_latest(&self) -> bool {
        (self.is_scheduled() && !self.name().contains(".from-"))
            || self.name() == "before-upgrade.tar.gz"
    }
}
