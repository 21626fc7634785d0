//! Where k0s publishes its releases.

use super::Version;
use crate::digest::Digest;

/// The official download, in the tokens that `k0sDownloadURL` also uses.
pub const OFFICIAL: &str = "https://github.com/k0sproject/k0s/releases/download/%v/k0s-%v-%p";

/// The site that tells which releases there are.
pub const CHANNEL_SITE: &str = "https://docs.k0sproject.io";

/// A page whose text is the newest version.
pub fn channel_url(site: &str, prerelease: bool) -> String {
    let channel = if prerelease { "latest" } else { "stable" };
    format!("{site}/{channel}.txt")
}

/// A page that lists every release.
pub fn list_url(site: &str) -> String {
    format!("{site}/versions.json")
}

/// The releases on that page, without pre-releases; `None` if it is no such list.
pub fn listed(page: &str) -> Option<Vec<Version>> {
    let entries: Vec<serde_json::Value> = serde_json::from_str(page).ok()?;
    let versions = entries
        .iter()
        .filter_map(|entry| entry["version"].as_str()?.parse().ok());
    Some(
        versions
            .filter(|version: &Version| !version.is_prerelease())
            .collect(),
    )
}

/// k0s's name for a machine type that `uname -m` printed.
pub fn architecture(machine: &str) -> &str {
    match machine {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        arm if arm.starts_with("armv") || arm == "aarch32" => "arm",
        other => other,
    }
}

/// Fills in `%v`, `%p`, `%x` and `%%`, and leaves any other `%` as written.
pub fn expand(url: &str, version: &Version, architecture: &str) -> String {
    let version = version.to_string().replace('+', "%2B");
    let mut parts = Vec::new();
    for part in url.split("%%") {
        let part = part.replace("%v", &version).replace("%p", architecture);
        parts.push(part.replace("%x", ""));
    }
    parts.join("%")
}

/// The bundle of k0s's own images, which lies beside the binary that `url` names.
pub fn bundle(url: &str, version: &Version, architecture: &str) -> String {
    let name = if version.has(&[(36, 0)]) {
        "k0s-airgap-bundle-%v-linux-%p.tar"
    } else {
        "k0s-airgap-bundle-%v-%p"
    };
    expand(&format!("{}/{name}", split(url).0), version, architecture)
}

/// A URL's directory and its file's name, without its query.
pub fn split(url: &str) -> (&str, &str) {
    let without_query = url.split('?').next().unwrap_or_default();
    without_query.rsplit_once('/').unwrap_or_default()
}

/// The checksum list and the signature that a release, or a mirror of one, keeps beside a download.
pub struct Checksums {
    pub url: String,
    pub signature_url: String,
    pub key_url: String,
    pub asset: String,
    /// Official releases have had one since 1.28.2, so there its absence is a fault.
    pub required: bool,
}

impl Checksums {
    pub fn beside(download: &str, version: &Version) -> Self {
        let (directory, asset) = split(download);
        let official = OFFICIAL
            .split_once("%v")
            .is_some_and(|(site, _)| download.starts_with(site));
        Self {
            url: format!("{directory}/sha256sums.txt"),
            signature_url: format!("{directory}/{asset}.sig"),
            key_url: format!("{directory}/cosign.pub"),
            asset: asset.replace("%2B", "+"),
            required: official && version.has(&[(28, 2)]),
        }
    }

    pub fn find(&self, list: &str) -> Option<Digest> {
        listed_digest(list, &self.asset)
    }

    /// Whether the release has a signature of this download.
    pub fn is_signed(&self, list: &str) -> bool {
        listed_digest(list, &format!("{}.sig", self.asset)).is_some()
    }

    /// k0s signs its binaries, and not the bundles of its images.
    pub fn is_bundle(&self) -> bool {
        self.asset.starts_with("k0s-airgap-bundle-")
    }
}

fn listed_digest(list: &str, asset: &str) -> Option<Digest> {
    let mut lines = list.lines().filter_map(|line| line.split_once(' '));
    let (sum, _) = lines.find(|(_, name)| name.trim().trim_start_matches('*') == asset)?;
    Digest::parse(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_releases_are_taken_from_the_list() {
        let page = r#"[{"version": "head"}, {"version": "v1.34.1-rc.1+k0s.0"}, {"version": "v1.33.4+k0s.0", "aliases": []}]"#;
        assert_eq!(listed(page), Some(vec!["v1.33.4+k0s.0".parse().unwrap()]));
        assert_eq!(listed("<html>"), None);
    }

    #[test]
    fn a_bundle_is_named_as_its_release_names_it() {
        let of = |version: &str| {
            bundle(
                "https://m/%v/k0s?sig=a/b",
                &version.parse().unwrap(),
                "arm64",
            )
        };
        assert_eq!(
            of("1.35.7"),
            "https://m/v1.35.7%2Bk0s.0/k0s-airgap-bundle-v1.35.7%2Bk0s.0-arm64"
        );
        assert_eq!(
            of("1.36.1"),
            "https://m/v1.36.1%2Bk0s.0/k0s-airgap-bundle-v1.36.1%2Bk0s.0-linux-arm64.tar"
        );
    }

    #[test]
    fn an_official_download_has_a_checksum() {
        let version = "v1.34.3+k0s.0".parse().unwrap();
        let url = expand(OFFICIAL, &version, "arm64");
        assert!(
            url.ends_with("/download/v1.34.3%2Bk0s.0/k0s-v1.34.3%2Bk0s.0-arm64"),
            "{url}"
        );
        let sums = Checksums::beside(&url, &version);
        let list = format!(
            "{} *k0s-v1.34.3+k0s.0-amd64\n{} *k0s-v1.34.3+k0s.0-arm64\n",
            Digest::of("a"),
            Digest::of("b")
        );
        assert!(sums.required);
        assert_eq!(sums.find(&list), Some(Digest::of("b")));
        assert_eq!(expand("%%v %20 %x%p", &version, "arm"), "%v %20 arm");
    }
}
