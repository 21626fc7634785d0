//! `spec.options.airgap`: hosts get k0s and its images from this machine, and download neither.

use super::{Binary, Content, Host, Upload};
use crate::k0s::release;

pub fn supply(host: &mut Host) {
    let mut site = release::OFFICIAL.to_owned();
    if let Binary::Download { url, via_operator } = &mut host.binary {
        *via_operator = true;
        site.clone_from(url);
    }
    // Every version has the same path, so a new bundle takes the old one's place.
    let path = format!("{}/images/k0s-airgap-bundle.tar", host.flags.data_dir());
    let imports_bundles = host.role.runs_pods() && host.flags.text("cri-socket").is_none();
    if imports_bundles && !host.uploads(&path) {
        host.files
            .push(Upload::derived(path, Content::Bundle(site)));
    }
}
