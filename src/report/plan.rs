//! A plan for people: hosts that get the same change are shown together, so its length follows the
//! number of changes and not of hosts.

use std::collections::{BTreeMap, BTreeSet};

use console::style;

use super::{steps, workloads};
use crate::config::HostName;
use crate::k0s::Role;
use crate::plan::{
    Action, Code, FileDiff, HopPlan, HostPlan, HostReach, ObjectAction, ObjectPlan, Plan, Reason,
    Severity, Wave,
};
use crate::text::{count, duration, some_of};

const NAMES_SHOWN: usize = 6;
const RESETS_SHOWN: usize = 12;
const LINES_SHOWN: usize = 40;

/// How much of a plan is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Changes,
    Steps,
}

/// One part of a plan, in no particular format.
#[derive(Default)]
struct Block {
    heading: String,
    hosts: Option<String>,
    /// Each starts with its sign, as in a diff.
    lines: Vec<String>,
    order: Option<String>,
    losses: Option<String>,
}

/// What is deleted is never left out.
fn capped(lines: Vec<String>) -> Vec<String> {
    let total = lines.len();
    if total <= LINES_SHOWN {
        return lines;
    }
    let mut shown = Vec::new();
    for (number, line) in (1..).zip(lines) {
        if number < LINES_SHOWN || line.starts_with('-') {
            shown.push(line);
        }
    }
    if let more @ 1.. = total - shown.len() {
        shown.push(format!("  and {more} more, which `-o json` lists"));
    }
    shown
}

/// The changed hosts, except those whose whole change is a reset.
fn applied_hosts(plan: &Plan) -> impl Iterator<Item = &HostPlan> {
    plan.changed()
        .filter(|host| host.action != Action::Remove || plan.resets.is_empty())
}

/// All that hosts have in common that are shown together.
type Alike<'a> = (
    Wave,
    Action,
    &'a str,
    &'a [Reason],
    &'a [FileDiff],
    Option<&'a HostReach>,
);

fn groups(plan: &Plan) -> Vec<Vec<&HostPlan>> {
    let mut groups: Vec<Vec<&HostPlan>> = Vec::new();
    let mut positions: BTreeMap<Alike, usize> = BTreeMap::new();
    for host in applied_hosts(plan) {
        let key = (
            host.wave,
            host.action,
            host.role.name(),
            &host.reasons[..],
            &host.diffs[..],
            host.reach.as_ref(),
        );
        let position = *positions.entry(key).or_insert(groups.len());
        if position == groups.len() {
            groups.push(Vec::new());
        }
        groups[position].push(host);
    }
    groups
}

fn sequence(hosts: &[&HostPlan], budget: usize) -> Vec<String> {
    let mut parts = Vec::new();
    match hosts[0].wave {
        Wave::Write => parts.push("no restart".to_owned()),
        Wave::RecoverControllers => parts.push("first, as they are down".to_owned()),
        Wave::JoinControllersLate => parts.push("once the workers have caught up".to_owned()),
        Wave::JoinControllers if hosts.len() > 1 => {
            parts.push("they join one at a time, in this order".to_owned());
        }
        Wave::RollControllers | Wave::Remove if hosts.len() > 1 => {
            parts.push("one at a time, in this order".to_owned());
        }
        Wave::Hold if hosts[0].action == Action::Drain => {
            parts.push("held until `muster uncordon`".to_owned());
        }
        Wave::RollWorkers if hosts.len() > 1 => {
            parts.push(match hosts.iter().find(|host| host.canary) {
                Some(canary) => format!(
                    "{} first as the canary, then {budget} at a time",
                    canary.name
                ),
                None => format!("{budget} at a time"),
            });
            let zones: BTreeSet<&str> = hosts
                .iter()
                .filter_map(|host| host.zone.as_deref())
                .collect();
            if zones.len() > 1 {
                parts.push(format!("zone by zone ({})", some_of(zones, 4)));
            }
        }
        _ => {}
    }
    parts
}

fn drains(hosts: &[&HostPlan], plan: &Plan) -> Option<String> {
    let drained: Vec<&HostName> = hosts
        .iter()
        .filter(|host| host.drain)
        .map(|host| &host.name)
        .collect();
    let pods = if plan.knows_pods() {
        count(hosts.iter().map(|host| host.pods).sum(), "pod")
    } else {
        "pods that are not known yet".to_owned()
    };
    let reach = hosts[0].reach.as_ref();
    let what = match drained.len() {
        _ if reach.is_some_and(|reach| reach.safe) => {
            match hosts.iter().map(|host| host.pods).sum() {
                0 => "every pod stays".to_owned(),
                _ => format!("pods stay, but for {pods}"),
            }
        }
        0 if hosts[0].role.runs_pods() && hosts[0].action.restarts() => {
            return Some("no drain".to_owned());
        }
        0 => return None,
        all if all == hosts.len() => format!("drained, moving {pods}"),
        _ => format!("{} drained, moving {pods}", some_of(drained, 3)),
    };
    Some(match reach {
        Some(reach) => format!("{what} ({})", reach.why),
        None => what,
    })
}

fn forecast(plan: &Plan) -> Option<String> {
    let forecast = plan.forecast.as_ref()?;
    let beyond = if forecast.is_partial {
        ", plus the time of hooks, checks, commands and large files"
    } else {
        ""
    };
    Some(format!(
        "Forecast: about {}{beyond}. The longest wait is for {}.",
        duration(forecast.total),
        forecast.longest_wait
    ))
}

fn host_block(hosts: &[&HostPlan], plan: &Plan) -> Block {
    let first = hosts[0];
    let noun = if first.role == Role::Single {
        "single host"
    } else {
        first.role.name()
    };
    let mut heading = format!("{} {}", first.action, count(hosts.len(), noun));
    if let (Action::Install, Some(version)) = (first.action, &first.version) {
        heading += &format!(" with k0s {version}");
    }
    let mut order = sequence(hosts, plan.worker_budget);
    order.extend(drains(hosts, plan));
    let losses: Vec<&String> = hosts.iter().flat_map(|host| &host.losses).collect();
    let reasons = first.reasons.iter();
    let reasons = reasons.map(|reason| format!("{} {}", reason.sign(), reason.description()));
    let mut lines = capped(reasons.collect());
    for diff in &first.diffs {
        lines.push(format!("diff {}", diff.path));
        lines.extend(diff.lines.iter().cloned());
    }
    Block {
        heading,
        hosts: Some(some_of(hosts.iter().map(|host| &host.name), NAMES_SHOWN)),
        lines,
        order: (!order.is_empty()).then(|| order.join("; ")),
        losses: (!losses.is_empty())
            .then(|| format!("lost for good: {}", some_of(losses, usize::MAX))),
    }
}

/// What is deleted is never cut short.
fn reset_blocks(plan: &Plan) -> Vec<Block> {
    let mut groups: BTreeMap<Vec<String>, Vec<&HostName>> = BTreeMap::new();
    for reset in &plan.resets {
        let deletes = reset.deletes.iter().map(|what| format!("- {what}"));
        let keeps = reset.keeps.iter().map(|path| format!("keep {path}"));
        groups
            .entry(deletes.chain(keeps).collect())
            .or_default()
            .push(&reset.name);
    }
    let blocks = groups.into_iter().map(|(lines, hosts)| Block {
        heading: format!("reset {}", count(hosts.len(), "host")),
        hosts: Some(some_of(hosts, RESETS_SHOWN)),
        lines,
        order: Some("data on mounted volumes is kept".to_owned()),
        losses: None,
    });
    blocks.collect()
}

fn hop_line(hop: &HopPlan) -> String {
    let mut groups = Vec::new();
    if !hop.controllers.is_empty() {
        groups.push(count(hop.controllers.len(), "controller"));
    }
    if !hop.workers.is_empty() {
        groups.push(format!(
            "{} that would fall too far behind ({})",
            count(hop.workers.len(), "worker"),
            some_of(&hop.workers, NAMES_SHOWN)
        ));
    }
    format!("~ k0s {}: {}", hop.version, groups.join(", then "))
}

fn hops_block(plan: &Plan) -> Option<Block> {
    (!plan.hops.is_empty()).then(|| Block {
        heading: format!(
            "first upgrade through {}",
            count(plan.hops.len(), "minor version")
        ),
        lines: plan.hops.iter().map(hop_line).collect(),
        order: Some(
            "these hosts restart for each; worker profiles, manifests and etcd's members wait"
                .to_owned(),
        ),
        ..Block::default()
    })
}

fn keys_block(plan: &Plan) -> Option<Block> {
    let rounds = (1..).zip(&plan.key_rounds);
    (!plan.key_rounds.is_empty()).then(|| Block {
        heading: format!("change keys in {}", count(plan.key_rounds.len(), "round")),
        lines: rounds
            .map(|(number, round)| format!("{number}. {round}"))
            .collect(),
        order: Some(
            "each round ends on all its hosts before the next; only the first is shown below"
                .to_owned(),
        ),
        ..Block::default()
    })
}

fn object_line(object: &ObjectPlan) -> String {
    let (sign, state) = match object.action {
        ObjectAction::Create => ('+', ""),
        ObjectAction::Update => ('~', ""),
        ObjectAction::Delete => ('-', ""),
        ObjectAction::Abandoned => ('*', ""),
        ObjectAction::Keep => ('*', " is kept"),
    };
    let separator = if object.why.is_empty() { "" } else { ": " };
    format!("{sign} {}{state}{separator}{}", object.id, object.why)
}

fn blocks(plan: &Plan) -> Vec<Block> {
    let mut blocks = reset_blocks(plan);
    blocks.extend(hops_block(plan));
    blocks.extend(keys_block(plan));
    blocks.extend(groups(plan).iter().map(|hosts| host_block(hosts, plan)));
    let lines = workloads::lines(&plan.workloads);
    if !lines.is_empty() {
        blocks.push(Block {
            heading: "workloads".to_owned(),
            lines,
            ..Block::default()
        });
    }
    if !plan.objects.is_empty() {
        let mut lines = Vec::new();
        for object in &plan.objects {
            lines.push(object_line(object));
            lines.extend(object.settings.iter().map(ToString::to_string));
        }
        let lines = capped(lines);
        blocks.push(Block {
            heading: "objects".to_owned(),
            lines,
            ..Block::default()
        });
    }
    blocks
}

pub fn summary(plan: &Plan) -> String {
    let mut counts = vec![(plan.resets.len(), "to reset".to_owned())];
    for action in [
        Action::Install,
        Action::Upgrade,
        Action::Restart,
        Action::Write,
        Action::Remove,
        Action::Drain,
        Action::Uncordon,
    ] {
        counts.push((
            applied_hosts(plan)
                .filter(|host| host.action == action)
                .count(),
            format!("to {action}"),
        ));
    }
    let left_out = plan.hosts.iter().filter(|host| host.skipped).count();
    counts.push((
        plan.hosts.len() - plan.changed().count() - left_out,
        "unchanged".to_owned(),
    ));
    let in_maintenance = plan
        .hosts
        .iter()
        .filter(|host| host.skipped && host.maintenance)
        .count();
    counts.push((left_out - in_maintenance, "left out".to_owned()));
    counts.push((in_maintenance, "skipped for maintenance".to_owned()));
    counts.retain(|(number, _)| *number > 0);
    let mut parts: Vec<String> = counts
        .into_iter()
        .map(|(number, what)| format!("{number} {what}"))
        .collect();
    let objects = plan
        .objects
        .iter()
        .filter(|object| object.is_change())
        .count();
    if objects > 0 {
        parts.push(format!("{} to change", count(objects, "object")));
    }
    let stale: usize = plan.hosts.iter().map(|host| host.stale_files.len()).sum();
    if stale > 0 {
        parts.push(format!("{} waiting for --prune", count(stale, "file")));
    }
    if plan.has_settings_drift() {
        parts.push("settings waiting for --prune".to_owned());
    }
    if plan.findings.has(Code::NetworkHeld) {
        parts.push("the network's update to finish".to_owned());
    }
    if !plan.findings.blocked().is_empty() {
        parts.push("some work blocked".to_owned());
    }
    format!(
        "{}: {}.",
        if plan.has_changes() {
            "Plan"
        } else {
            "No changes"
        },
        parts.join(", ")
    )
}

fn coloured(line: &str) -> String {
    let text = style(line);
    let text = match line.chars().next() {
        Some('+') => text.green(),
        Some('-' | '!') => text.red(),
        Some('~') => text.yellow(),
        _ => text,
    };
    format!("  {text}")
}

fn block_text(block: Block) -> Vec<String> {
    let hosts = block
        .hosts
        .map(|hosts| format!(": {hosts}"))
        .unwrap_or_default();
    let mut lines = vec![format!("{}{hosts}", style(block.heading).bold())];
    lines.extend(block.lines.iter().map(|line| coloured(line)));
    lines.extend(block.order.map(|order| format!("  {}", style(order).dim())));
    lines.extend(
        block
            .losses
            .map(|losses| format!("  {}", style(losses).red())),
    );
    lines
}

/// The severities that a plan shows, the gravest first. A plan that is refused is not shown.
const SHOWN: [(Severity, &str); 4] = [
    (Severity::NeedsConsent, "Needs consent"),
    (Severity::Blocked, "Blocked"),
    (Severity::Warning, "Warning"),
    (Severity::Note, "Note"),
];

fn findings_text(plan: &Plan, least: Severity) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(why) = &plan.outage {
        lines.push(format!("{} {why}", style("outage:").red().bold()));
    }
    for (severity, label) in SHOWN.into_iter().filter(|(severity, _)| *severity >= least) {
        let label = style(format!("{}:", label.to_lowercase())).bold();
        let label = if severity > Severity::Warning {
            label.red()
        } else {
            label.yellow()
        };
        for line in shown_lines(plan, severity) {
            lines.push(format!("{label} {line}"));
        }
    }
    lines
}

/// No loss is left out of a long list, whether or not it has been consented to.
fn shown_lines(plan: &Plan, severity: Severity) -> Vec<String> {
    let findings = plan.findings.of(severity);
    if Code::consents().any(|code| findings.has(code)) {
        findings.lines()
    } else {
        capped(findings.lines())
    }
}

pub fn text(plan: &Plan, detail: Detail) -> String {
    text_with(plan, detail, Severity::Note)
}

/// For a run, whose warnings go to standard error.
pub(super) fn text_without_warnings(plan: &Plan, detail: Detail) -> String {
    text_with(plan, detail, Severity::Blocked)
}

fn text_with(plan: &Plan, detail: Detail, least: Severity) -> String {
    let mut paragraphs: Vec<Vec<String>> = blocks(plan).into_iter().map(block_text).collect();
    if detail == Detail::Steps {
        paragraphs.push(steps::lines(plan));
    }
    paragraphs.push(findings_text(plan, least));
    let summary = style(summary(plan)).bold().to_string();
    paragraphs.push(forecast(plan).into_iter().chain([summary]).collect());
    paragraphs.retain(|lines| !lines.is_empty());
    let paragraphs: Vec<String> = paragraphs.iter().map(|lines| lines.join("\n")).collect();
    paragraphs.join("\n\n")
}

fn escaped(text: &str) -> String {
    text.replace('<', "&lt;")
        .replace('*', "\\*")
        .replace('_', "\\_")
}

/// Every line starts with text of ours and is kept to one line, so none can end the fence.
fn fenced(language: &str, lines: &[String]) -> String {
    let lines: Vec<String> = lines
        .iter()
        .map(|line| line.replace(char::is_control, " "))
        .collect();
    format!("```{language}\n{}\n```", lines.join("\n"))
}

fn block_markdown(mut block: Block) -> Vec<String> {
    // A diff block colours `!` as a change.
    for line in block.lines.iter_mut().filter(|line| line.starts_with('~')) {
        line.replace_range(..1, "!");
    }
    let hosts = block
        .hosts
        .map(|hosts| format!(": {}", escaped(&hosts)))
        .unwrap_or_default();
    let mut paragraphs = vec![
        format!("#### {}{hosts}", block.heading),
        fenced("diff", &block.lines),
    ];
    paragraphs.extend(block.order.map(|order| escaped(&order)));
    paragraphs.extend(
        block
            .losses
            .map(|losses| format!("**{}**", escaped(&losses))),
    );
    paragraphs
}

pub fn markdown(plan: &Plan, detail: Detail) -> String {
    let mut paragraphs = vec![
        format!("### muster plan for {}", escaped(&plan.cluster)),
        format!("**{}**", summary(plan)),
    ];
    paragraphs.extend(forecast(plan).map(|line| escaped(&line)));
    paragraphs.extend(plan.outage.iter().map(|why| format!("> **Outage:** {why}")));
    for (severity, label) in SHOWN {
        paragraphs.extend(
            shown_lines(plan, severity)
                .iter()
                .map(|line| format!("> **{label}:** {}", escaped(line))),
        );
    }
    paragraphs.extend(blocks(plan).into_iter().flat_map(block_markdown));
    let steps = if detail == Detail::Steps {
        steps::lines(plan)
    } else {
        Vec::new()
    };
    if !steps.is_empty() {
        paragraphs.extend(["#### steps".to_owned(), fenced("text", &steps)]);
    }
    paragraphs.join("\n\n")
}
