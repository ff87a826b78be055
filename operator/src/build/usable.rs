//! Flags with which a server runs, but its Service or the operator cannot use it.

use std::net::IpAddr;

use dragonfly_api::{DragonflySpec, Problem};
use dragonfly_server::{ADMIN_PORT, CLIENT_PORT};

use super::arguments::Flags;

pub const WRONG_PORT: &str = "the Service leads to port 6379, so remove --port";

/// Then the server itself may listen elsewhere.
pub fn has_proxy(spec: &DragonflySpec) -> bool {
    let sidecars = spec.additional_containers.iter().chain(&spec.init_containers);
    let mut ports = sidecars
        .filter(|it| it.name != super::pod::CONTAINER)
        .flat_map(|it| it.ports.iter().flatten());
    ports.any(|port| port.container_port == i32::from(CLIENT_PORT))
}

/// A variable may well be the pod's own address.
fn binds_elsewhere(flags: &Flags, flag: &str) -> bool {
    flags.value(flag).is_some_and(|host| {
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| !ip.is_unspecified())
    })
}

fn is_other_port(flags: &Flags, flag: &str, port: u16) -> bool {
    flags.value(flag).is_some_and(|own| !own.contains("$(") && own.trim().parse() != Ok(port))
}

/// What keeps the Service from reaching a server with these flags.
pub fn obstacle(spec: &DragonflySpec, flags: &Flags) -> Option<&'static str> {
    match () {
        () if has_proxy(spec) => None,
        () if is_other_port(flags, "port", CLIENT_PORT) => Some(WRONG_PORT),
        () => binds_elsewhere(flags, "bind")
            .then_some("the Service leads to the pod's address, so remove --bind"),
    }
}

pub(super) fn check(spec: &DragonflySpec, flags: &Flags) -> Result<(), Problem> {
    let is_unreachable = flags.is_argument("admin_port")
        && flags.value("admin_port") != Some(&ADMIN_PORT.to_string());
    let opens_admin_port = ["admin_nopass", "no_tls_on_admin_port"]
        .iter()
        .any(|flag| flags.value(flag).is_some() && !flags.is_switched_off(flag));
    let cure = match () {
        () if is_unreachable => {
            Some("the operator and the replicas need the admin port at 9999; remove --admin_port")
        }
        () if binds_elsewhere(flags, "admin_bind") => {
            Some("the operator and the replicas dial the pod's address, so remove --admin_bind")
        }
        () if opens_admin_port && spec.protects_admin_port() => Some(
            "DFLY_admin_nopass and DFLY_no_tls_on_admin_port undo protectAdminPort; remove them",
        ),
        () => obstacle(spec, flags),
    };
    let is_argument =
        ["port", "bind", "admin_port", "admin_bind"].iter().any(|it| flags.is_argument(it));
    let field = if is_argument {
        "spec.args"
    } else if spec.env_from.is_empty() {
        "spec.env"
    } else {
        "spec.env or spec.envFrom"
    };
    cure.map_or(Ok(()), |cure| Err(Problem::invalid(field, cure)))
}
