//! Encryption, storage class and lock of the objects that are written.

use std::time::{Duration, SystemTime};

use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::{ObjectLockMode, ServerSideEncryption, StorageClass};

use crate::remote::{Failure, Kind, Reply, Role};
use crate::{LockMode, ObjectLock, Options};

/// S3's own limit.
const LONGEST_LOCK: Duration = Duration::from_secs(36_500 * 24 * 3600);
/// How far this host's clock may be set back during a write.
const CLOCK_STEP_SECONDS: i64 = 60;

pub(super) struct Attributes {
    pub(super) kms_key: Option<String>,
    class: Option<StorageClass>,
    lock: Option<ObjectLock>,
}

impl Attributes {
    pub(super) fn new(options: &Options) -> Result<Self, String> {
        let class = options.s3_storage_class.as_ref().map(|class| StorageClass::from(&*class.to_uppercase()));
        if let Some(class @ (StorageClass::Glacier | StorageClass::DeepArchive)) = &class {
            return Err(format!(
                "objects of the storage class {class} cannot be read for hours; use GLACIER_IR or STANDARD_IA"
            ));
        }
        if options.s3_object_lock.is_some_and(|lock| lock.period.as_secs() == 0 || lock.period > LONGEST_LOCK)
        {
            return Err("the period of an Object Lock must be between a second and 100 years".to_owned());
        }
        Ok(Self { kms_key: options.s3_kms_key.clone(), class, lock: options.s3_object_lock })
    }

    pub(super) fn encryption(&self) -> Option<ServerSideEncryption> {
        self.kms_key.as_ref().map(|_| ServerSideEncryption::AwsKms)
    }

    /// A compatible service may ignore the key. One that uses it says so in its reply.
    pub(super) fn require_encryption(&self, confirmed: Option<&ServerSideEncryption>) -> Reply<()> {
        if self.kms_key.is_some() && confirmed != Some(&ServerSideEncryption::AwsKms) {
            return Err(Failure::new(
                Kind::Unprotected,
                "the server did not confirm encryption with the KMS key; if it has no KMS, use --recipient",
            ));
        }
        Ok(())
    }

    /// A compatible service may ignore the lock, too, and no reply to a write tells.
    pub(super) fn require_lock(
        &self,
        mode: Option<&ObjectLockMode>,
        until: Option<&DateTime>,
        began: SystemTime,
    ) -> Reply<()> {
        let Some(lock) = self.lock else { return Ok(()) };
        let earliest = DateTime::from(began + lock.period).secs() - CLOCK_STEP_SECONDS;
        let problem = match mode.zip(until) {
            None => {
                "the server shows no Object Lock on it; if the server has Object Lock, give these credentials the right s3:GetObjectRetention, and if not, leave out --s3-object-lock"
            }
            Some((mode, until)) if Some(mode) != self.lock_mode().as_ref() || until.secs() < earliest => {
                "the server locked it in another mode or for less time than --s3-object-lock asks; check the bucket's default retention"
            }
            Some(_) => return Ok(()),
        };
        Err(Failure::new(Kind::Unprotected, problem))
    }

    pub(super) fn class(&self, role: Role) -> Option<StorageClass> {
        self.class.clone().filter(|_| role == Role::Bulk)
    }

    pub(super) fn lock_mode(&self) -> Option<ObjectLockMode> {
        self.lock.map(|lock| match lock.mode {
            LockMode::Governance => ObjectLockMode::Governance,
            LockMode::Compliance => ObjectLockMode::Compliance,
        })
    }

    pub(super) fn locked_until(&self) -> Option<DateTime> {
        self.lock.map(|lock| DateTime::from_secs(DateTime::from(SystemTime::now() + lock.period).secs() + 1))
    }
}
