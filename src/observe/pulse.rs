//! A quick look at a service that has just been restarted.

use std::collections::BTreeMap;

use super::facts::{TICKS_PER_SECOND, pairs};
use crate::config::Environment;
use crate::host::Sections;

pub struct Pulse {
    pub boot: String,
    /// The process, if the service is active.
    pub instance: Option<String>,
    /// Whether systemd has given up on the service, or was told to stop it.
    pub stopped: bool,
    /// How often the process has ended since it was started on purpose.
    pub exits: u32,
    /// Whether `k0s status` would be answered.
    pub has_status: bool,
    pub environment: Environment,
    /// The age in seconds of each program that k0s supervises.
    pub components: BTreeMap<String, f64>,
    /// A component's name for each time it exited in the last twenty seconds.
    pub component_exits: Vec<String>,
}

impl Pulse {
    pub fn parse(output: &[u8]) -> Self {
        let sections = Sections::parse(output);
        let mut values = pairs(&sections.trimmed("service"), '\n');
        values.extend(pairs(&sections.trimmed("host"), '\n'));
        let value = |key: &str| values.get(key).map_or("", String::as_str);
        let uptime: f64 = value("uptime")
            .split(' ')
            .next()
            .and_then(|seconds| seconds.parse().ok())
            .unwrap_or_default();
        let component = |line: &str| {
            let (file, ticks) = line.split_once(' ')?;
            Some((
                file.trim_end_matches(".pid").to_owned(),
                uptime - ticks.parse::<f64>().ok()? / TICKS_PER_SECOND,
            ))
        };
        Self {
            boot: value("boot").to_owned(),
            instance: values
                .get("instance")
                .filter(|id| !id.is_empty() && value("ActiveState") == "active")
                .cloned(),
            stopped: matches!(value("ActiveState"), "failed" | "inactive"),
            exits: value("NRestarts").parse().unwrap_or(0)
                + u32::from(value("SubState") == "auto-restart"),
            has_status: value("status") == "yes",
            environment: pairs(&sections.text("environment").unwrap_or_default(), '\0'),
            components: sections
                .trimmed("components")
                .lines()
                .filter_map(component)
                .collect(),
            component_exits: sections
                .trimmed("exits")
                .split_whitespace()
                .filter_map(|word| word.strip_prefix("component="))
                .map(str::to_owned)
                .collect(),
        }
    }
}
