//! keepalived's unicast addresses, which differ on every controller.

use serde_json::{Value, json};

use super::{ClusterInputs, HostInputs};
use crate::config::Host;
use crate::k0s::config::{self as k0s_config, VRRP_INSTANCES};

const SOURCE: &str = "unicastSourceIP";
const PEERS: &str = "unicastPeers";

/// A controller's source in the instance at `position`: the one that the file gives it, or its address.
fn source_of(host: &Host, position: usize, shared: &ClusterInputs) -> String {
    let config = host.config_over(shared.cluster.config());
    let stated = k0s_config::text(&config, &format!("{VRRP_INSTANCES}/{position}/{SOURCE}"));
    stated
        .unwrap_or(shared.addresses.of_controller(host))
        .to_owned()
}

fn listed(holder: &Value, pointer: &str) -> Vec<String> {
    let strings = k0s_config::strings(holder, pointer).into_iter();
    strings.map(str::to_owned).collect()
}

/// Completes each VRRP instance that has one of the two keys. The peers leave the host itself out, so
/// one list can serve every controller.
pub(super) fn fill_in(config: &mut Value, shared: &ClusterInputs, inputs: &HostInputs) {
    let in_use = shared
        .joined_controller
        .and_then(|facts| facts.k0s_config());
    let in_use = k0s_config::items(in_use.unwrap_or_default(), VRRP_INSTANCES);
    let Some(Value::Array(instances)) = config.pointer_mut(VRRP_INSTANCES) else {
        return;
    };
    for (position, instance) in instances.iter_mut().enumerate() {
        let asks_for_unicast = instance.get(SOURCE).or(instance.get(PEERS)).is_some();
        // k0s takes an instance without peers for multicast, and a cluster may run with it as it is.
        if !asks_for_unicast || in_use.get(position) == Some(instance) {
            continue;
        }
        let source = source_of(inputs.host, position, shared);
        let mut peers = listed(instance, &format!("/{PEERS}"));
        // A controller that is away cannot tell its address, so the list stays as it is.
        if peers.is_empty() && shared.addresses.has_absent {
            let own = inputs.joined().and_then(|facts| facts.k0s_config());
            peers = listed(
                own.unwrap_or_default(),
                &format!("{VRRP_INSTANCES}/{position}/{PEERS}"),
            );
        }
        if peers.is_empty() {
            let staying = shared.cluster.controllers().filter(|host| !host.reset);
            peers.extend(staying.map(|host| source_of(host, position, shared)));
        }
        peers.retain(|peer| *peer != source);
        instance[SOURCE] = source.into();
        instance[PEERS] = json!(peers);
    }
}
