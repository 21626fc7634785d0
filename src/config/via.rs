//! `spec.options.upgrade.via`: the releases that an upgrade across several minor versions goes through.

use super::diagnostic::Diagnostics;
use super::tree::YamlNode;
use super::uploads::{self, LocalFiles};
use super::{Via, file, host};
use crate::k0s::Version;

fn entry(
    raw: file::Via,
    node: &YamlNode,
    local: &mut LocalFiles,
    found: &mut Diagnostics,
) -> Option<Via> {
    let raw = match raw {
        file::Via::Release(release) => release,
        file::Via::Version(version) => file::Release {
            version: Some(version),
            ..file::Release::default()
        },
    };
    let binary =
        uploads::given(&raw.k0s_binary_path).map(|path| host::local_binary(path, node, found));
    let images = uploads::given(&raw.images)
        .map(|src| uploads::contents(src, node.at("images"), local, found));
    let version = raw.version.unwrap_or_default().parse::<Version>();
    Some(Via {
        version: version
            .inspect_err(|error| found.error(&node.at("version").place, error.to_string()))
            .ok()?,
        binary,
        images: images.unwrap_or_default(),
    })
}

pub(super) fn build(
    raw: Vec<file::Via>,
    list: &YamlNode,
    local: &mut LocalFiles,
    found: &mut Diagnostics,
) -> Vec<Via> {
    let mut all: Vec<Via> = Vec::new();
    for (position, raw) in raw.into_iter().enumerate() {
        let node = list.item(position);
        let Some(via) = entry(raw, node, local, found) else {
            continue;
        };
        if let Some(twin) = all
            .iter()
            .find(|other| other.version.line() == via.version.line())
        {
            found.error(
                &node.place,
                format!(
                    "{} is of the same minor version; list one of the two",
                    twin.version
                ),
            );
        }
        all.push(via);
    }
    all
}
