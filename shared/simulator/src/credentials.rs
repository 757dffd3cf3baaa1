//! The made-up secrets that the simulator accepts, and the tokens that it has issued.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::Vendor;
use crate::wire::Call;

pub(crate) const ZUORA_CLIENT_ID: &str = "00000000-0000-4000-8000-000000000001";
pub(crate) const SAP_CLIENT_ID: &str = "sb-simulator!b1|revenue-cloud!b2";

#[derive(Default)]
pub(crate) struct Credentials {
    rotations: u32,
    live: HashMap<String, (Vendor, Timestamp)>,
    pub issued: Vec<String>,
}

impl Credentials {
    pub(crate) fn secret(&self, vendor: Vendor) -> String {
        let name = match vendor {
            Vendor::Zuora => "simulated-zuora-secret",
            Vendor::Gotransverse => "simulated-gotransverse-key",
            // Real ones hold `$` and `=` too, which shows up a client that encodes them.
            Vendor::Sap => "simulated$sap=secret",
        };
        format!("{name}-{}", self.rotations + 1)
    }

    pub(crate) fn rotate(&mut self) {
        self.rotations += 1;
        self.live.clear();
    }

    pub(crate) fn issue(&mut self, vendor: Vendor, now: Timestamp, life_s: u64) -> String {
        let token = format!("simulated-token-{:016x}", self.issued.len() + 1);
        self.live
            .insert(token.clone(), (vendor, now + Duration::from_secs(life_s)));
        self.issued.push(token.clone());
        token
    }

    pub(crate) fn expire(&mut self, vendor: Vendor) {
        self.live.retain(|_, (owner, _)| *owner != vendor);
    }

    pub(crate) fn accepts(&self, call: &Call, now: Timestamp) -> bool {
        let token = call
            .header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "));
        token
            .and_then(|token| self.live.get(token))
            .is_some_and(|(vendor, expires)| *vendor == call.endpoint.vendor && now < *expires)
    }
}
