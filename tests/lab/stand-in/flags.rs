//! k0s's flags, by version.

use std::collections::BTreeMap;

use crate::{Result, release};

const SHARED: &str = "cri-socket:string data-dir:string debug debugListenOn:string enable-cloud-provider ignore-pre-flight-checks \
    iptables-mode:string kubelet-extra-args:string kubelet-root-dir:string labels:strings logging:stringToString profile:string \
    status-socket:string taints:strings token-file:string verbose";
const CONTROLLER: &str = "config:string disable-components:strings enable-dynamic-config enable-k0s-cloud-provider enable-metrics-scraper \
    enable-worker k0s-cloud-provider-port:int k0s-cloud-provider-update-frequency:duration kube-controller-manager-extra-args:string no-taints single";
const COMPONENTS: &str = "applier-manager,autopilot,control-api,coredns,csr-approver,endpoint-reconciler,helm,konnectivity-server,\
    kube-controller-manager,kube-proxy,kube-scheduler,metrics-server,network-provider,node-role,system-rbac,windows-node,worker-config";

/// Each flag's type word, which is empty for a switch.
fn known(controller: bool) -> BTreeMap<&'static str, &'static str> {
    let mut all: Vec<&str> = SHARED
        .split(' ')
        .chain(CONTROLLER.split(' ').filter(|_| controller))
        .collect();
    all.extend((controller && release().0 >= 34).then_some("feature-gates:mapStringBool"));
    all.into_iter()
        .map(|flag| flag.split_once(':').unwrap_or((flag, "")))
        .collect()
}

fn components() -> String {
    format!(
        "{COMPONENTS}{}",
        if release() >= (33, 6) {
            ",update-prober"
        } else {
            ""
        }
    )
}

pub fn help(controller: bool) -> String {
    let line = |(name, kind): (&str, &str)| {
        let about = if name == "disable-components" {
            format!("(valid items: {})", components())
        } else {
            "-".to_owned()
        };
        format!("      --{name} {kind}   {about}\n")
    };
    format!(
        "Usage:\n  k0s [join-token] [flags]\n\nFlags:\n{}",
        known(controller).into_iter().map(line).collect::<String>()
    )
}

pub struct Flags(BTreeMap<String, Vec<String>>);

impl Flags {
    fn parse(arguments: &[&str], known: &BTreeMap<&str, &str>) -> Result<Self> {
        let mut flags: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            let flag = word
                .strip_prefix("--")
                .ok_or("failed to decode the join token")?;
            let (name, value) = flag
                .split_once('=')
                .map_or((flag, None), |(name, value)| (name, Some(value)));
            let value = match (
                *known.get(name).ok_or(format!("unknown flag: --{name}"))?,
                value,
            ) {
                ("", None) => "true",
                ("", Some(other)) if other != "true" && other != "false" => {
                    return Err(format!("invalid argument {other:?} for \"--{name}\" flag").into());
                }
                (_, Some(value)) => value,
                (_, None) => words
                    .next()
                    .ok_or(format!("flag needs an argument: --{name}"))?,
            };
            flags
                .entry(name.to_owned())
                .or_default()
                .push(value.to_owned());
        }
        Ok(Self(flags))
    }

    pub fn plain(arguments: &[&str], names: &[&str]) -> Result<Self> {
        Self::parse(
            arguments,
            &names.iter().map(|name| (*name, "string")).collect(),
        )
    }

    pub fn for_service(controller: bool, arguments: &[&str]) -> Result<Self> {
        let flags = Self::parse(arguments, &known(controller))?;
        match flags
            .list("disable-components")
            .into_iter()
            .find(|name| !components().split(',').any(|valid| valid == *name))
        {
            Some(name) => Err(format!("unknown component {name}").into()),
            None => Ok(flags),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.last().map(String::as_str)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name) == Some("true")
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        self.0
            .get(name)
            .into_iter()
            .flatten()
            .flat_map(|list| list.split(','))
            .collect()
    }

    /// Another program's arguments, cut as k0s cuts them.
    pub fn nested(&self, name: &str) -> BTreeMap<String, String> {
        let pairs = self
            .get(name)
            .unwrap_or_default()
            .split_whitespace()
            .map(|word| word.split_once('=').unwrap_or((word, "")));
        pairs
            .map(|(key, value)| (key.trim_start_matches('-').to_owned(), value.to_owned()))
            .collect()
    }

    pub fn data_dir(&self) -> &str {
        self.get("data-dir").unwrap_or("/var/lib/k0s")
    }
}
