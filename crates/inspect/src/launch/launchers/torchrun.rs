//! torchrun's settings, as `torch/distributed/run.py` makes them.

use preflight_core::model::{
    environment::Environment,
    geometry::{Meeting, Settings},
};

use super::{Reading, flags::Flags};
use crate::geometry::is_list;

pub const STATIC_PORT: u16 = 29500;
pub const C10D_PORT: u16 = 29400;

/// The host and the port of `host`, `host:port` or `[address]:port`.
pub fn split_endpoint(endpoint: &str) -> (&str, Option<&str>) {
    let (host, port) = match endpoint.trim().rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
        _ => (endpoint.trim(), None),
    };
    (host.trim_matches(['[', ']']), port)
}

pub fn read(flags: &Flags, environment: &Environment) -> Result<Reading, String> {
    let variable = |name: &str| environment.text(&format!("PET_{}", name.to_uppercase()));
    let text = |name: &str| flags.text(name).or_else(|| variable(name));
    let number = |name: &str| flags.parse::<u32>(name, text(name));

    let nodes = text("nnodes").unwrap_or("1".to_owned());
    let (least, most) = nodes.split_once(':').unwrap_or((&nodes, &nodes));
    let count = |text: &str| text.trim().parse().map_err(|_| flags.doubt_of("nnodes"));
    let mut settings = Settings {
        least: count(least)?,
        most: count(most)?,
        workers: match text("nproc_per_node").as_deref() {
            Some("gpu" | "auto") => None,
            _ => number("nproc_per_node")?.or(Some(1)),
        },
        restarts: number("max_restarts")? > Some(0),
        ..Settings::default()
    };
    if flags.has("standalone") || variable("standalone").is_some_and(|it| it != "0") {
        return Ok(Reading {
            settings,
            ..Reading::default()
        });
    }
    if text("rdzv_conf").is_some_and(|it| it.contains("is_host") || it.contains("store_type")) {
        return Err(flags.doubt_of("rdzv_conf"));
    }

    let endpoint = text("rdzv_endpoint").unwrap_or_default();
    let (host, port) = split_endpoint(&endpoint);
    let (mut address, mut port) = (host.to_owned(), port.map(str::to_owned));
    let usual_port = match text("rdzv_backend").as_deref().unwrap_or("static") {
        "static" => {
            settings.meeting = Meeting::Ranked(number("node_rank")?.unwrap_or(0));
            if endpoint.is_empty() {
                (address, port) = (text("master_addr").unwrap_or_default(), text("master_port"));
            }
            STATIC_PORT
        }
        "c10d" => {
            settings.meeting = Meeting::Dynamic;
            C10D_PORT
        }
        _ => return Err(flags.doubt_of("rdzv_backend")),
    };
    let is_given = !endpoint.is_empty()
        || (settings.meeting != Meeting::Dynamic && text("master_addr").is_some());
    settings.has_no_address = (is_given && address.is_empty()) || is_list(&address);
    settings.names_port = port.is_some();
    settings.port = flags.parse("port", port)?.unwrap_or(usual_port);
    if settings.port == 0 {
        settings.meeting = Meeting::Alone;
    }
    Ok(Reading {
        settings,
        address,
        run_id: text("rdzv_id").unwrap_or_default(),
        ..Reading::default()
    })
}
