//! A plan for people: hosts that get the same change are shown together, so its length follows the
//! number of changes and not of hosts.

use std::collections::{BTreeMap, BTreeSet};

use console::style;

use crate::plan::{Action, HostPlan, ObjectAction, ObjectPlan, Plan, Reason, Stage};
use crate::text::{count, some_of};

const NAMES_SHOWN: usize = 6;
const LINES_SHOWN: usize = 40;

struct Group<'a> {
    hosts: Vec<&'a HostPlan>,
}

fn groups(plan: &Plan) -> Vec<Group<'_>> {
    let mut groups: Vec<Group> = Vec::new();
    let mut positions: BTreeMap<(Stage, Action, &str, &[Reason]), usize> = BTreeMap::new();
    for host in plan.changed() {
        let position = *positions
            .entry((
                Stage::of(host),
                host.action,
                host.role.name(),
                &host.reasons,
            ))
            .or_insert(groups.len());
        groups.extend((position == groups.len()).then(|| Group { hosts: Vec::new() }));
        groups[position].hosts.push(host);
    }
    groups
}

impl Group<'_> {
    fn first(&self) -> &HostPlan {
        self.hosts[0]
    }

    fn names(&self) -> String {
        some_of(self.hosts.iter().map(|host| &host.name), NAMES_SHOWN)
    }

    fn heading(&self) -> String {
        let (n, host) = (self.hosts.len(), self.first());
        let version = host
            .version
            .as_ref()
            .filter(|_| host.action == Action::Install)
            .map(|version| format!(" with k0s {version}"));
        format!(
            "{} {}{}",
            host.action,
            count(
                n,
                if host.role == crate::k0s::Role::Single {
                    "single host"
                } else {
                    host.role.name()
                }
            ),
            version.unwrap_or_default()
        )
    }

    fn order(&self, plan: &Plan) -> Option<String> {
        let mut parts: Vec<String> = Vec::new();
        match Stage::of(self.first()) {
            Stage::Write => parts.push("no restart".to_owned()),
            Stage::Revive => parts.push("first, as they are down".to_owned()),
            Stage::RollControllers | Stage::JoinControllers | Stage::Remove
                if self.hosts.len() > 1 =>
            {
                parts.push("one at a time, in this order".to_owned())
            }
            Stage::RollWorkers if self.hosts.len() > 1 => {
                let canary = self
                    .hosts
                    .iter()
                    .find(|host| host.canary)
                    .map(|host| format!("{} first as the canary, then ", host.name));
                parts.push(format!(
                    "{}{} at a time",
                    canary.unwrap_or_default(),
                    plan.worker_budget
                ));
                let zones: BTreeSet<&str> = self
                    .hosts
                    .iter()
                    .filter_map(|host| host.zone.as_deref())
                    .collect();
                parts.extend(
                    (zones.len() > 1).then(|| format!("zone by zone ({})", some_of(zones, 4))),
                );
            }
            _ => {}
        }
        let drained: Vec<_> = self
            .hosts
            .iter()
            .filter(|host| host.drain)
            .map(|host| &host.name)
            .collect();
        let pods = count(self.hosts.iter().map(|host| host.pods).sum(), "pod");
        match drained.len() {
            0 if self.first().role.runs_pods() && self.first().action.restarts() => {
                parts.push("no drain".to_owned())
            }
            0 => {}
            n if n == self.hosts.len() => parts.push(format!("drained, moving {pods}")),
            _ => parts.push(format!("{} drained, moving {pods}", some_of(drained, 3))),
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    fn losses(&self) -> Option<String> {
        let losses: Vec<&String> = self.hosts.iter().flat_map(|host| &host.losses).collect();
        (!losses.is_empty()).then(|| format!("lost for good: {}", some_of(losses, 4)))
    }

    /// The reasons as lines of a diff.
    fn lines(&self) -> Vec<String> {
        capped(
            self.first()
                .reasons
                .iter()
                .map(|reason| format!("{} {}", reason.sign(), reason.description()))
                .collect(),
        )
    }
}

fn capped(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > LINES_SHOWN {
        let more = lines.split_off(LINES_SHOWN - 1).len();
        lines.push(format!("  and {more} more, which `-o json` lists"));
    }
    lines
}

fn object_lines(plan: &Plan) -> Vec<String> {
    let line = |object: &ObjectPlan| {
        let (sign, state) = match object.action {
            ObjectAction::Create => ('+', ""),
            ObjectAction::Update => ('~', ""),
            ObjectAction::Delete => ('-', ""),
            ObjectAction::Abandoned => ('*', ""),
            ObjectAction::Keep => ('*', " is kept"),
        };
        format!(
            "{sign} {}{state}{}{}",
            object.id,
            if object.why.is_empty() { "" } else { ": " },
            object.why
        )
    };
    capped(plan.objects.iter().map(line).collect())
}

pub fn summary(plan: &Plan) -> String {
    let hosts =
        |keep: &dyn Fn(&HostPlan) -> bool| plan.hosts.iter().filter(|host| keep(host)).count();
    let actions = [
        Action::Install,
        Action::Upgrade,
        Action::Restart,
        Action::Write,
        Action::Remove,
    ];
    let mut parts: Vec<(usize, String)> = actions
        .map(|action| (hosts(&|host| host.action == action), format!("to {action}")))
        .to_vec();
    parts.push((
        hosts(&|host| host.action == Action::None && !host.skipped),
        "unchanged".to_owned(),
    ));
    parts.push((hosts(&|host| host.skipped), "left out".to_owned()));
    let mut parts: Vec<String> = parts
        .into_iter()
        .filter(|(n, _)| *n > 0)
        .map(|(n, what)| format!("{n} {what}"))
        .collect();
    let objects = plan
        .objects
        .iter()
        .filter(|object| object.is_change())
        .count();
    parts.extend((objects > 0).then(|| format!("{} to change", count(objects, "object"))));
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
        Some('-') => text.red(),
        Some('~') => text.yellow(),
        _ => text,
    };
    format!("  {text}")
}

pub fn text(plan: &Plan, with_warnings: bool) -> String {
    let mut blocks: Vec<Vec<String>> = Vec::new();
    for group in groups(plan) {
        let mut block = vec![format!(
            "{}: {}",
            style(group.heading()).bold(),
            group.names()
        )];
        block.extend(group.lines().iter().map(|line| coloured(line)));
        block.extend(
            group
                .order(plan)
                .map(|order| format!("  {}", style(order).dim())),
        );
        block.extend(
            group
                .losses()
                .map(|losses| format!("  {}", style(losses).red())),
        );
        blocks.push(block);
    }
    if !plan.objects.is_empty() {
        blocks.push(
            [style("objects").bold().to_string()]
                .into_iter()
                .chain(object_lines(plan).iter().map(|line| coloured(line)))
                .collect(),
        );
    }
    let outage = plan
        .outage
        .iter()
        .map(|why| format!("{} {why}", style("outage:").red().bold()));
    let warnings = if with_warnings {
        capped(plan.notes.warnings.lines())
    } else {
        Vec::new()
    };
    blocks.push(
        outage
            .chain(
                warnings
                    .iter()
                    .map(|warning| format!("{} {warning}", style("warning:").yellow().bold())),
            )
            .collect(),
    );
    blocks.push(vec![style(summary(plan)).bold().to_string()]);
    blocks
        .iter()
        .filter(|block| !block.is_empty())
        .map(|block| block.join("\n"))
        .collect::<Vec<String>>()
        .join("\n\n")
}

pub fn markdown(plan: &Plan) -> String {
    let escaped = |text: &str| {
        text.replace('<', "&lt;")
            .replace('*', "\\*")
            .replace('_', "\\_")
    };
    // A diff block colours `!` as a change, and no line in it can end the fence.
    let diff = |lines: Vec<String>| {
        format!(
            "```diff\n{}\n```",
            lines
                .iter()
                .map(|line| line
                    .strip_prefix('~')
                    .map_or_else(|| line.clone(), |rest| format!("!{rest}")))
                .collect::<Vec<String>>()
                .join("\n")
        )
    };
    let mut blocks = vec![
        format!("### muster plan for {}", escaped(&plan.cluster)),
        format!("**{}**", summary(plan)),
    ];
    blocks.extend(plan.outage.iter().map(|why| format!("> **Outage:** {why}")));
    blocks.extend(
        capped(plan.notes.warnings.lines())
            .iter()
            .map(|warning| format!("> **Warning:** {}", escaped(warning))),
    );
    for group in groups(plan) {
        blocks.push(format!(
            "#### {}: {}",
            group.heading(),
            escaped(&group.names())
        ));
        blocks.push(diff(group.lines()));
        blocks.extend(group.order(plan).map(|order| escaped(&order)));
        blocks.extend(
            group
                .losses()
                .map(|losses| format!("**{}**", escaped(&losses))),
        );
    }
    if !plan.objects.is_empty() {
        blocks.extend(["#### objects".to_owned(), diff(object_lines(plan))]);
    }
    blocks.join("\n\n")
}
