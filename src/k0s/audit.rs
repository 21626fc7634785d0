//! The API server's audit log, as `auditLog` sets it up.

pub const POLICY: &str = include_str!("../../templates/audit-policy.yaml");
pub const DIRECTORY: &str = "/var/log/muster-audit";

pub fn policy_path(data_dir: &str) -> String {
    format!("{data_dir}/muster-audit-policy.yaml")
}

/// The API server's arguments. With these it keeps 1.1 GB at most.
pub fn arguments(data_dir: &str) -> [(&'static str, String); 5] {
    [
        ("audit-policy-file", policy_path(data_dir)),
        ("audit-log-path", format!("{DIRECTORY}/audit.log")),
        ("audit-log-maxage", "30".to_owned()),
        ("audit-log-maxbackup", "10".to_owned()),
        ("audit-log-maxsize", "100".to_owned()),
    ]
}
