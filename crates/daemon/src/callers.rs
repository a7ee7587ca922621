//! The connections that have called, for as long as they stay on the bus.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use futures_lite::StreamExt;
use nix::unistd::User;
use tokio::sync::{OnceCell, Semaphore, watch};
use unspool_broker::Requester;
use zbus::fdo::{self, ConnectionCredentials};
use zbus::message::Header;
use zbus::{Connection, MessageStream};

use crate::errors::failed;
use crate::limits::{MAX_QUESTIONS, Quotas, TURNS_PER_USER};
use crate::threads::lock;
use crate::work::{blocking, on_behalf_of};

const BUS: &str = "org.freedesktop.DBus";
const DEPARTURES: &str = "type='signal',sender='org.freedesktop.DBus',\
    interface='org.freedesktop.DBus',member='NameOwnerChanged',arg2=''";
/// The group of a user for whom neither the bus nor the user database knows one.
const NO_GROUP: u32 = 65_534;

/// One connection to the bus.
pub struct BusCaller {
    /// Its unique name.
    pub name: String,
    pub owner: Requester,
    pub queues: Arc<Queues>,
    /// Held during a prompt, so that parallel calls share one. Holds the time of the last refusal.
    pub prompt: tokio::sync::Mutex<Option<Instant>>,
    presence: watch::Receiver<()>,
}

/// Where one user's calls wait, so that they are never in the way of another's.
pub struct Queues {
    pub for_polkit: Semaphore,
    pub for_work: Semaphore,
}

tokio::task_local! {
    /// Whose call this is. The gate sets it for each handler.
    pub static CALLER: Arc<BusCaller>;
}

impl BusCaller {
    pub fn current() -> fdo::Result<Arc<Self>> {
        CALLER.try_with(Arc::clone).map_err(failed)
    }

    /// Returns when the caller has left the bus, or the bus is gone.
    pub async fn left(&self) {
        let _ = self.presence.clone().changed().await;
    }
}

#[derive(Default)]
struct Presence {
    caller: Arc<OnceCell<Arc<BusCaller>>>,
    /// Dropping this tells that the caller has left.
    presence: watch::Sender<()>,
}

/// Every [`BusCaller`].
pub struct Callers {
    present: Arc<Mutex<HashMap<String, Presence>>>,
    queues: Mutex<HashMap<u32, Weak<Queues>>>,
    /// Taken for each quick question to the bus or to polkit.
    pub questions: Semaphore,
    quotas: Quotas,
}

impl Callers {
    pub fn new(quotas: Quotas) -> Self {
        Self {
            quotas,
            present: Arc::default(),
            queues: Mutex::default(),
            questions: Semaphore::new(MAX_QUESTIONS),
        }
    }

    /// Starts noticing who leaves this bus.
    pub async fn follow(&self, bus: &Connection) -> zbus::Result<()> {
        let mut departures = MessageStream::for_match_rule(DEPARTURES, bus, None).await?;
        let present = self.present.clone();
        tokio::spawn(async move {
            while let Some(Ok(signal)) = departures.next().await {
                // Anyone can address a signal to us, but only the bus can send as the bus.
                let genuine = signal.header().sender().is_some_and(|name| name == BUS);
                if genuine && let Ok((name, ..)) = signal.body().deserialize::<(&str, &str, &str)>()
                {
                    lock(&present).remove(name);
                }
            }
            lock(&present).clear();
        });
        Ok(())
    }

    /// The sender of a call. The bus is asked once for each connection.
    pub async fn identify(
        &self,
        bus: &Connection,
        call: &Header<'_>,
    ) -> fdo::Result<Arc<BusCaller>> {
        let name = call.sender().ok_or(failed("the call has no sender"))?;
        // The entry comes first: a caller who left before it was made has no credentials.
        let (cell, presence) = {
            let mut present = lock(&self.present);
            let entry = present.entry(name.to_string()).or_default();
            (entry.caller.clone(), entry.presence.subscribe())
        };
        let ask = || async {
            let owner = self.ask_owner(bus, name).await?;
            Ok(Arc::new(BusCaller {
                name: name.to_string(),
                queues: self.queues_of(owner.uid),
                owner,
                prompt: Default::default(),
                presence,
            }))
        };
        let caller = cell.get_or_try_init(ask).await.cloned();
        caller.inspect_err(|_| drop(lock(&self.present).remove(name.as_str())))
    }

    async fn ask_owner(&self, bus: &Connection, name: &str) -> fdo::Result<Requester> {
        let question = self.questions.acquire().await;
        let (path, method) = ("/org/freedesktop/DBus", "GetConnectionCredentials");
        let reply = bus.call_method(Some(BUS), path, Some(BUS), method, &name);
        let credentials: ConnectionCredentials = reply.await?.body().deserialize()?;
        drop(question);
        let uid = credentials.unix_user_id();
        let uid = uid.ok_or_else(|| failed("the bus does not know the caller's user"))?;
        let groups = credentials.into_unix_group_ids().unwrap_or_default();
        let account = blocking(move || Ok(User::from_uid(uid.into()).ok().flatten()));
        let gid = match groups[..] {
            [only] => only,
            // The bus does not say which is the primary one.
            _ => on_behalf_of(&self.quotas, uid, account)
                .await?
                .map(|user| user.gid.as_raw())
                .filter(|gid| groups.is_empty() || groups.contains(gid))
                .or(groups.first().copied())
                .unwrap_or(NO_GROUP),
        };
        Ok(Requester { uid, gid, groups })
    }

    fn queues_of(&self, uid: u32) -> Arc<Queues> {
        let mut all = lock(&self.queues);
        all.retain(|_, queues| queues.strong_count() > 0);
        all.get(&uid).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queues = Arc::new(Queues {
                for_polkit: Semaphore::new(TURNS_PER_USER),
                for_work: Semaphore::new(TURNS_PER_USER),
            });
            all.insert(uid, Arc::downgrade(&queues));
            queues
        })
    }
}
