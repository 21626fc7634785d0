//! k0s.yaml, and the copy that a running controller leaves for other commands.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Result, exists, read, run};

pub const RUNTIME: &str = "/run/k0s/k0s.yaml";
const SECTIONS: &str = "api controllerManager extensions featureGates images installConfig konnectivity network scheduler storage telemetry workerProfiles";

pub fn load(path: &str) -> Result<Value> {
    if path == "/etc/k0s/k0s.yaml" && !exists(path) {
        return Ok(Value::Null);
    }
    let config: Value = serde_saphyr::from_str(&read(path)?)?;
    if let Some(key) = config["spec"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| key)
        .find(|key| !SECTIONS.split(' ').any(|known| known == *key))
    {
        return Err(format!("failed to parse configuration: unknown field {key:?}").into());
    }
    for key in ["podCIDR", "serviceCIDR"] {
        let is_cidr = |text: &str| {
            text.split_once('/')
                .is_some_and(|(ip, _)| ip.parse::<std::net::IpAddr>().is_ok())
        };
        if config["spec"]["network"][key]
            .as_str()
            .is_some_and(|text| !is_cidr(text))
        {
            return Err(
                format!("spec: network: {key}: Invalid value: invalid CIDR address").into(),
            );
        }
    }
    Ok(config)
}

/// Of k0s's images, the stand-in runs only the pause image.
pub fn list_images() -> Result {
    let config = load("/dev/stdin")?;
    let pause = &config["spec"]["images"]["pause"];
    let part = |key: &str| pause[key].as_str().ok_or("no pause image");
    println!("{}:{}", part("image")?, part("version")?);
    Ok(())
}

pub fn running() -> Result<Value> {
    Ok(serde_json::from_str(&read(RUNTIME).map_err(
        |_| "failed to get k0s status: k0s is not running",
    )?)?)
}

/// Each address of this host, after the name of its interface.
pub fn local_addresses() -> Result<Vec<(String, String)>> {
    let listing = run("ip -o -4 address show scope global")?;
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        let interface = words.nth(1)?.to_owned();
        Some((interface, words.nth(1)?.split('/').next()?.to_owned()))
    };
    Ok(listing.lines().filter_map(parse).collect())
}

/// The address at `pointer`, or else that of the first interface that is no pod's, as in k0s.
pub fn address(config: &Value, pointer: &str) -> Result<String> {
    if let Some(address) = config.pointer(pointer).and_then(Value::as_str) {
        return Ok(address.to_owned());
    }
    let own = local_addresses()?
        .into_iter()
        .find(|(interface, _)| !interface.starts_with("veth"));
    Ok(own.ok_or("no address")?.1)
}

pub fn extra_args(section: &Value) -> BTreeMap<String, String> {
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    section["extraArgs"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), text(value)))
        .collect()
}
