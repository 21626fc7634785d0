//! Reads what a copy of the control plane prints.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::host::sections::Sections;
use crate::k8s::resources::Generations;

/// What a copy serves.
#[derive(Default)]
pub struct Served {
    /// The number of objects of each kind that has any.
    pub objects: BTreeMap<String, usize>,
    /// Why a kind could not be listed, for each that could not.
    pub errors: Vec<String>,
}

/// What one k0s has done on a copy.
pub struct Rehearsed {
    pub version: String,
    pub components: Vec<String>,
    pub served: Served,
    /// Of k0s's own workloads, once it has applied its manifests.
    pub generations: Generations,
}

/// The answer to `Op::Verify`.
pub fn served(output: &[u8]) -> Served {
    let mut served = Served::default();
    for line in String::from_utf8_lossy(output)
        .trim()
        .lines()
        .map(str::trim)
    {
        let (number, kind) = line.split_once(' ').unwrap_or_default();
        match number.parse() {
            Ok(number) => served.objects.extend([(kind.to_owned(), number)]),
            Err(_) => served.errors.push(line.to_owned()),
        }
    }
    served
}

fn of_version(sections: &Sections, version: String, workloads: &str) -> Option<Rehearsed> {
    let list: Value = serde_json::from_str(workloads).ok()?;
    let generations = list["items"].as_array()?.iter().map(|workload| {
        let (kind, metadata) = (workload["kind"].as_str()?, &workload["metadata"]);
        let name = format!("{kind} {}", metadata["name"].as_str()?);
        Some((name, metadata["generation"].as_u64()?))
    });
    Some(Rehearsed {
        components: sections.rows(&format!("components {version}"), |name| {
            Some(name.to_owned())
        }),
        served: served(sections.bytes(&format!("served {version}"))?),
        generations: generations.collect::<Option<_>>()?,
        version,
    })
}

/// The answer to `Op::Rehearse`, in the order of the versions; `None` if it is not whole.
pub fn rehearsed(output: &[u8]) -> Option<Vec<Rehearsed>> {
    let sections = Sections::parse(output);
    let each = sections.each("workloads").into_iter();
    each.map(|(version, workloads)| of_version(&sections, version, &workloads))
        .collect()
}
