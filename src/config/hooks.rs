//! The points at which a host's own commands run.

use std::collections::BTreeMap;
use std::fmt;

use super::diagnostic::Diagnostics;
use super::file;
use super::tree::YamlNode;
use crate::text::did_you_mean;

/// When a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookPoint {
    AfterConnect,
    BeforeApply,
    AfterApply,
    BeforeInstall,
    AfterInstall,
    BeforeUpgrade,
    AfterUpgrade,
    BeforeRestart,
    AfterRestart,
    BeforeBackup,
    AfterBackup,
    BeforeReset,
    AfterReset,
}

impl HookPoint {
    const ALL: [Self; 13] = [
        Self::AfterConnect,
        Self::BeforeApply,
        Self::AfterApply,
        Self::BeforeInstall,
        Self::AfterInstall,
        Self::BeforeUpgrade,
        Self::AfterUpgrade,
        Self::BeforeRestart,
        Self::AfterRestart,
        Self::BeforeBackup,
        Self::AfterBackup,
        Self::BeforeReset,
        Self::AfterReset,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::AfterConnect => "connect.after",
            Self::BeforeApply => "apply.before",
            Self::AfterApply => "apply.after",
            Self::BeforeInstall => "install.before",
            Self::AfterInstall => "install.after",
            Self::BeforeUpgrade => "upgrade.before",
            Self::AfterUpgrade => "upgrade.after",
            Self::BeforeRestart => "restart.before",
            Self::AfterRestart => "restart.after",
            Self::BeforeBackup => "backup.before",
            Self::AfterBackup => "backup.after",
            Self::BeforeReset => "reset.before",
            Self::AfterReset => "reset.after",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|point| point.name() == name)
    }

    /// Whether it runs once the work that it is named for has been done.
    pub fn follows_work(self) -> bool {
        matches!(
            self,
            Self::AfterApply
                | Self::AfterInstall
                | Self::AfterUpgrade
                | Self::AfterRestart
                | Self::AfterBackup
                | Self::AfterReset
        )
    }
}

impl fmt::Display for HookPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

pub(super) fn build(
    raw: BTreeMap<String, Option<file::HookStages>>,
    node: &YamlNode,
    found: &mut Diagnostics,
) -> BTreeMap<HookPoint, Vec<String>> {
    let mut hooks = BTreeMap::new();
    for (action, stages) in raw {
        for (stage, commands) in stages.unwrap_or_default() {
            let name = format!("{action}.{stage}");
            let Some(point) = HookPoint::named(&name) else {
                let hint = did_you_mean(&name, HookPoint::ALL.map(HookPoint::name), "");
                let place = &node.at(&action).at(&stage).place;
                found.error(place, format!("no hook `{name}` is ever run{hint}"));
                continue;
            };
            let commands = commands.unwrap_or_default();
            super::limits::check_commands(&commands, node.at(&action).at(&stage), found);
            if !commands.is_empty() {
                hooks.insert(point, commands);
            }
        }
    }
    hooks
}
