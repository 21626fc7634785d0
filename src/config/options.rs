//! `spec.options`, with k0sctl's defaults. As in k0sctl, a zero stands for the default.

use std::collections::BTreeSet;
use std::time::Duration;

use super::diagnostic::Diagnostics;
use super::tree::YamlNode;
use super::uploads::{LocalFiles, given};
use super::{BackupSchedule, Budget, Drain, DrainStrategy, Options, Recipient, Taint, file, via};

/// Deadlines are sums of these, and must not overflow.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

fn duration(text: Option<&str>, node: &YamlNode, found: &mut Diagnostics) -> Option<Duration> {
    let text = text?;
    if let Ok(seconds @ 1..) = text.parse::<u64>()
        && seconds <= LONGEST.as_secs()
    {
        found.warn(
            &node.place,
            "a duration needs its unit; this one is taken as seconds",
        );
        return Some(Duration::from_secs(seconds));
    }
    // humantime reads `M` as months.
    if let Ok(time) = humantime::parse_duration(text)
        && time <= LONGEST
        && !text.contains('M')
    {
        return if time.is_zero() { None } else { Some(time) };
    }
    found.error(
        &node.place,
        "a duration needs its unit, as in 90s, 5m or 1h30m, and is at most a year",
    );
    None
}

fn nonzero(number: Option<u32>) -> Option<usize> {
    match number? {
        0 => None,
        number => Some(number as usize),
    }
}

/// `None` stands for each pod's own, which the file may also ask for with a negative duration.
fn grace_period(text: Option<&str>, node: &YamlNode, found: &mut Diagnostics) -> Option<Duration> {
    if text.is_some_and(|text| text.starts_with('-')) {
        return None;
    }
    duration(text, node, found)
}

fn strategy(text: Option<&str>, node: &YamlNode, found: &mut Diagnostics) -> DrainStrategy {
    match text {
        None | Some("" | "safe") => {}
        Some("evict") => return DrainStrategy::Evict,
        Some(_) => found.error(&node.place, "`strategy` is `safe` or `evict`"),
    }
    DrainStrategy::Safe
}

fn drain(raw: file::Drain, node: &YamlNode, found: &mut Diagnostics) -> Drain {
    let timeout = duration(raw.timeout.as_deref(), node.at("timeout"), found);
    // Zero is no wait here, and not the default.
    let job_timeout = duration(
        raw.job_timeout.as_deref().or(Some("10m")),
        node.at("jobTimeout"),
        found,
    );
    let skip_wait_after = duration(
        raw.skip_wait_for_delete_timeout.as_deref(),
        node.at("skipWaitForDeleteTimeout"),
        found,
    );
    Drain {
        enabled: raw.enabled.unwrap_or(true),
        full: raw.full.unwrap_or(false),
        strategy: strategy(raw.strategy.as_deref(), node.at("strategy"), found),
        grace_period: grace_period(raw.grace_period.as_deref(), node.at("gracePeriod"), found),
        timeout: timeout.unwrap_or(Duration::from_secs(300)),
        job_timeout: job_timeout.unwrap_or_default(),
        force: raw.force,
        ignore_daemon_sets: raw.ignore_daemon_sets.unwrap_or(true),
        delete_empty_dir_data: raw.delete_empty_dir_data.unwrap_or(true),
        pod_selector: raw.pod_selector.filter(|selector| !selector.is_empty()),
        skip_wait_after,
    }
}

fn budget(raw: &file::Concurrency, node: &YamlNode, found: &mut Diagnostics) -> Budget {
    let count = nonzero(raw.worker_disruption_count);
    let percent = nonzero(raw.worker_disruption_percent);
    let problem = match (count, percent) {
        (Some(_), Some(_)) => "give `workerDisruptionCount` or `workerDisruptionPercent`, not both",
        (None, Some(101..)) => "`workerDisruptionPercent` is at most 100",
        (Some(count), None) => return Budget::Count(count),
        (None, percent) => return Budget::Percent(percent.unwrap_or(10)),
    };
    found.error(&node.place, problem);
    Budget::Count(1)
}

fn evict_taint(raw: &file::EvictTaint, node: &YamlNode, found: &mut Diagnostics) -> Option<Taint> {
    if raw.enabled != Some(true) {
        return None;
    }
    let pair = given(&raw.taint).unwrap_or("k0sctl.k0sproject.io/evict=true");
    let effect = given(&raw.effect).unwrap_or("NoExecute");
    let taint = format!("{pair}:{effect}").parse::<Taint>();
    taint
        .inspect_err(|error| found.error(&node.place, error.to_string()))
        .ok()
}

fn backups(raw: file::Backups, node: &YamlNode, found: &mut Diagnostics) -> BackupSchedule {
    let every = duration(raw.every.as_deref(), node.at("every"), found);
    let copy = given(&raw.copy).map(str::to_owned);
    super::limits::check_commands(copy.as_slice(), node.at("copy"), found);
    BackupSchedule {
        every: every.unwrap_or(Duration::from_secs(12 * 3600)),
        keep: nonzero(raw.keep).unwrap_or(10),
        copy,
    }
}

/// An error does not repeat the text, which may be a private key.
fn recipients(
    texts: Option<Vec<String>>,
    node: &YamlNode,
    found: &mut Diagnostics,
) -> Vec<Recipient> {
    let mut recipients = Vec::new();
    for (position, text) in texts.iter().flatten().enumerate() {
        match Recipient::parse(text) {
            Some(recipient) => recipients.push(recipient),
            None => found.error(
                &node.item(position).place,
                "a recipient is a public key that begins with `age1`, as `age-keygen -y` prints it",
            ),
        }
    }
    let post_quantum = recipients
        .iter()
        .filter(|recipient| recipient.is_post_quantum());
    if (1..recipients.len()).contains(&post_quantum.count()) {
        found.error(
            &node.place,
            "age does not mix post-quantum recipients with others",
        );
    }
    recipients
}

pub(super) fn build(
    raw: file::Options,
    node: &YamlNode,
    local: &mut LocalFiles,
    found: &mut Diagnostics,
) -> Options {
    let listed = raw.upgrade.unwrap_or_default().via.unwrap_or_default();
    let concurrency = raw.concurrency.unwrap_or_default();
    let evict = raw.evict_taint.unwrap_or_default();
    let rollout = raw.rollout.unwrap_or_default();
    let health_timeout = duration(
        rollout.health_timeout.as_deref(),
        node.at("rollout").at("healthTimeout"),
        found,
    );
    let checks = rollout.checks.unwrap_or_default();
    super::limits::check_commands(&checks, node.at("rollout").at("checks"), found);
    Options {
        wait: raw.wait.and_then(|wait| wait.enabled).unwrap_or(true),
        drain: drain(raw.drain.unwrap_or_default(), node.at("drain"), found),
        limit: nonzero(concurrency.limit).unwrap_or(30),
        uploads: nonzero(concurrency.uploads).unwrap_or(5),
        budget: budget(&concurrency, node.at("concurrency"), found),
        evict_taint: evict_taint(&evict, node.at("evictTaint"), found),
        taint_controllers: evict.controller_workers.unwrap_or(false),
        health_timeout: health_timeout.unwrap_or(Duration::from_secs(300)),
        zone_label: rollout
            .zone_label
            .unwrap_or_else(|| "topology.kubernetes.io/zone".to_owned()),
        backup_before_upgrade: rollout.backup_before_upgrade.unwrap_or(true),
        pod_check: rollout.pod_check.unwrap_or(true),
        checks,
        via: via::build(listed, node.at("upgrade").at("via"), local, found),
        backups: raw
            .backups
            .map(|raw| backups(raw, node.at("backups"), found)),
        backup_recipients: recipients(raw.encrypt_backups_to, node.at("encryptBackupsTo"), found),
        encrypt_secrets: raw.encrypt_secrets.unwrap_or(false),
        audit_log: raw.audit_log.unwrap_or(false),
        skipped_preflight: BTreeSet::new(),
        soak: duration(
            rollout.soak.as_deref(),
            node.at("rollout").at("soak"),
            found,
        ),
    }
}
