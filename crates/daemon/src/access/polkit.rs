//! Asking polkit. Whatever is not a clear yes is a refusal.

use std::collections::HashMap;
use std::time::Instant;

use tracing::info;
use zbus::message::Header;
use zbus::proxy::CacheProperties;
use zbus::{Connection, fdo};
use zbus_polkit::policykit1::{AuthorityProxy, CheckAuthorizationFlags, Subject};

use crate::callers::BusCaller;
use crate::daemon::Daemon;
use crate::errors::failed;
use crate::limits::Quota;

/// Everything that the daemon offers under `org.gnome.Sysprof3`.
pub const PROFILE: &str = "org.gnome.sysprof3.profile";
/// Everything under `org.gnome.Sysprof2`.
pub const PERF_EVENT_OPEN: &str = "org.gnome.sysprof2.perf-event-open";
/// Recording one's own processes, without kernel frames.
pub const RECORD_OWN: &str = "org.unspool.record-own";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authorization {
    Yes,
    AfterPassword,
    No,
}

/// polkit, as it concerns one caller.
pub struct Authority<'a> {
    daemon: &'a Daemon,
    caller: &'a BusCaller,
    proxy: AuthorityProxy<'a>,
    subject: Subject,
}

impl<'a> Authority<'a> {
    pub async fn new(
        daemon: &'a Daemon,
        bus: &Connection,
        call: &Header<'_>,
        caller: &'a BusCaller,
    ) -> fdo::Result<Self> {
        let proxy = AuthorityProxy::builder(bus).cache_properties(CacheProperties::No);
        Ok(Self {
            daemon,
            caller,
            proxy: proxy.build().await?,
            subject: Subject::new_for_message_header(call).map_err(failed)?,
        })
    }

    /// Asks without a prompt.
    pub async fn ask(&self, action: &str) -> fdo::Result<Authorization> {
        let _turn = self.caller.queues.for_polkit.acquire().await;
        let _question = self.daemon.callers.questions.acquire().await;
        self.check(action, CheckAuthorizationFlags::empty(), "")
            .await
    }

    /// Succeeds if the caller has the action, after a prompt if it takes one.
    ///
    /// The call's own flag for interaction is ignored, since Sysprof's clients do not set it.
    pub async fn require(&self, action: &str) -> fdo::Result<()> {
        let answer = match self.ask(action).await? {
            Authorization::AfterPassword => self.prompt(action).await?,
            answer => answer,
        };
        let reason = match answer {
            Authorization::Yes => return Ok(()),
            Authorization::AfterPassword => " without a password, and no agent could ask for one",
            Authorization::No => "",
        };
        info!(uid = self.caller.owner.uid, "refused {action}");
        let message = format!("polkit does not grant {action}{reason}");
        Err(fdo::Error::AccessDenied(message))
    }

    async fn prompt(&self, action: &str) -> fdo::Result<Authorization> {
        let (caller, arrived) = (self.caller, Instant::now());
        let mut last_refusal = caller.prompt.lock().await;
        if last_refusal.is_some_and(|time| time > arrived) {
            return Ok(Authorization::No);
        }
        let _claim = self
            .daemon
            .quotas
            .claim(caller.owner.uid, Quota::Prompts, 1)?;
        let stopping = self.daemon.activity.stopping();
        // A connection has one prompt at a time, so its name tells that prompt from all others.
        let id = &caller.name;
        let flags = CheckAuthorizationFlags::ALLOW_USER_INTERACTION;
        let abandoned = async {
            futures_lite::future::or(caller.left(), stopping).await;
            let _question = self.daemon.callers.questions.acquire().await;
            let _ = self.proxy.cancel_check_authorization(id).await;
            Ok(Authorization::No)
        };
        let answer = futures_lite::future::or(self.check(action, flags, id), abandoned).await;
        if !matches!(answer, Ok(Authorization::Yes)) {
            *last_refusal = Some(Instant::now());
        }
        answer
    }

    async fn check(
        &self,
        action: &str,
        flags: CheckAuthorizationFlags,
        cancellation_id: &str,
    ) -> fdo::Result<Authorization> {
        let (proxy, details) = (&self.proxy, HashMap::new());
        let check =
            proxy.check_authorization(&self.subject, action, &details, flags, cancellation_id);
        match check.await {
            Ok(result) if result.is_authorized => Ok(Authorization::Yes),
            Ok(result) if result.is_challenge => Ok(Authorization::AfterPassword),
            Ok(_) => Ok(Authorization::No),
            Err(error) => {
                let message = format!("polkit could not answer for {action}: {error}");
                info!(uid = self.caller.owner.uid, "{message}");
                Err(fdo::Error::AccessDenied(message))
            }
        }
    }
}
