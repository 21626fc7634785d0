//! The steps that apply and prune manifests.

use super::{Given, check_outlines};
use crate::facts::Known;
use crate::facts::objects::Comparison;
use crate::inside::sim::config_map;
use crate::k8s::objects::ObjectId;

pub fn manifest(given: &mut Given, name: &str, comparison: Known<Comparison>) {
    given.manifests.push(config_map(name, "1"));
    given
        .observed
        .objects
        .manifests
        .push((ObjectId::of(&config_map(name, "1")), comparison));
}

pub fn abandon(given: &mut Given, name: &str) {
    let object = config_map(name, "1");
    given
        .observed
        .objects
        .abandoned
        .push((ObjectId::of(&object), Known::Is(object)));
    given.observed.objects.orphans = Known::Is(Vec::new());
}

#[test]
fn objects() {
    check_outlines(&[
        (
            "a new manifest",
            |given| manifest(given, "a", Known::Absent),
            &[
                "manifests, list 1 object in the inventory, apply ConfigMap default/a, save the inventory",
            ],
        ),
        (
            "a narrowed run",
            |given| {
                manifest(given, "a", Known::Absent);
                given.select(&[3]);
            },
            &[],
        ),
        (
            "one that is no longer in the config",
            |given| abandon(given, "a"),
            &[],
        ),
        (
            "and is pruned",
            |given| {
                abandon(given, "a");
                given.apply().intent.prune = true;
            },
            &[
                "manifests, list 0 objects in the inventory, delete ConfigMap default/a, save the inventory",
            ],
        ),
    ]);
}
