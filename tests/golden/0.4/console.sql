BEGIN TRANSACTION;
CREATE TABLE audit_trail (
	number INTEGER NOT NULL, 
	at BIGINT NOT NULL, 
	person TEXT NOT NULL, 
	event TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	PRIMARY KEY (number)
);
INSERT INTO "audit_trail" VALUES(1,1798792437974612,'(command line)','rules changed','version 1, the rules','');
INSERT INTO "audit_trail" VALUES(2,1798792437980838,'test','person added','ana','admin');
INSERT INTO "audit_trail" VALUES(3,1798792437981420,'ana','signed in','','for a test');
INSERT INTO "audit_trail" VALUES(4,1798792438268994,'ana','password set','ana','');
INSERT INTO "audit_trail" VALUES(5,1798792438277309,'ana','signed in','','for a test');
INSERT INTO "audit_trail" VALUES(6,1798792438342978,'ana','list changed','version 2, @stolen: 1 added, 0 removed','Stolen.');
INSERT INTO "audit_trail" VALUES(7,1798792438485442,'ana','verdict: fraud','T000000007','Confirmed by phone.');
INSERT INTO "audit_trail" VALUES(8,1798792438598428,'ana','verdict: legitimate','T000000008','A slip.');
INSERT INTO "audit_trail" VALUES(9,1798792438658671,'ana','verdict undone','T000000008','legitimate, by ana');
CREATE TABLE day_books (
	day BIGINT NOT NULL, 
	totals TEXT NOT NULL, 
	PRIMARY KEY (day)
);
INSERT INTO "day_books" VALUES(18267,'{"pending_transactions":10,"pending_expected":-176260250,"pending_alerts":2,"review pending_expected":-176260250,"review pending":2,"rule all_hits large":2,"pending_recovered":74100000}');
CREATE TABLE facts (
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "facts" VALUES('follows','"daily files"');
INSERT INTO "facts" VALUES('cookie secret','"27dcc00ec0fa3497a6ef6d8d63406a850cf73edd4c156213f9ce3c9d28953f82"');
INSERT INTO "facts" VALUES('progress','{"position":"{\"run\":\"fa47f1711afb0e16\",\"last_scored_at\":1578306772000000,\"decided\":10,\"labels\":0}","entities":["card"],"payments":10,"days":[18267,18267],"clock":1578306772000000,"is_behind":false}');
INSERT INTO "facts" VALUES('payments by day','{"18267":{"":10}}');
INSERT INTO "facts" VALUES('changes entered','2');
INSERT INTO "facts" VALUES('published','{"rules":["large"],"lists":["stolen"],"in_shadow":[],"fingerprint":"8b044ea572ddac65"}');
INSERT INTO "facts" VALUES('reading','{"at":1578306772000000,"books":{"ledger":{"transactions":0,"unknown":0,"pending_transactions":10,"predicted":0,"recovered":0,"cost":0,"missed":0,"perfect":0,"out_of_reach":0,"expected":0,"pending_expected":-176260250,"pending_recovered":74100000,"hold_out_cost":0,"frauds":0,"alerts":0,"caught":0,"unverified_alerts":0,"pending_alerts":2,"held_out":0,"review confirmed":0,"review unconfirmed_risk":0,"review unconfirmed_cost":0,"review pending_expected":-176260250,"review mature":0,"review pending":2},"rules":{"large":{"all_hits":2}},"days":{},"first_day":-2147483648,"fraud_ratios":{"review":1.0},"ensemble":null,"members":0,"trained_at":1578275344000000}}');
INSERT INTO "facts" VALUES('backlog','{"cases":1,"payments":1,"amount_in_cents":67385,"risk_in_cents":337}');
CREATE TABLE labels (
	id_hash BIGINT NOT NULL, 
	label SMALLINT NOT NULL, 
	at BIGINT, 
	PRIMARY KEY (id_hash)
);
CREATE TABLE leases (
	name TEXT NOT NULL, 
	holder TEXT NOT NULL, 
	until BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE ledger_readings (
	hour BIGINT NOT NULL, 
	reading TEXT NOT NULL, 
	PRIMARY KEY (hour)
);
CREATE TABLE outbox (
	number INTEGER NOT NULL, 
	token TEXT NOT NULL, 
	id_hash BIGINT NOT NULL, 
	id BLOB NOT NULL, 
	verdict TEXT NOT NULL, 
	person TEXT NOT NULL, 
	sent_after TEXT, 
	PRIMARY KEY (number)
);
INSERT INTO "outbox" VALUES(1,'5722380a6a8c4d1f991bc6aa3bf9e7e0',-4218407482090885669,X'54303030303030303038','legitimate','ana',NULL);
INSERT INTO "outbox" VALUES(2,'a10547df54ac4d17a9d8cf5ad6308e58',-4218407482090885669,X'54303030303030303038','withdrawn','ana',NULL);
CREATE TABLE payments (
	day INTEGER NOT NULL, 
	number BIGINT NOT NULL, 
	id_hash BIGINT NOT NULL, 
	id BLOB NOT NULL, 
	time BIGINT NOT NULL, 
	amount DOUBLE NOT NULL, 
	probability DOUBLE NOT NULL, 
	action SMALLINT NOT NULL, 
	entities BLOB NOT NULL, 
	log_partition INTEGER NOT NULL, 
	log_offset BIGINT NOT NULL, 
	PRIMARY KEY (day, number)
)
 WITHOUT ROWID

;
INSERT INTO "payments" VALUES(18267,0,4875451095691502115,X'54303030303030303031',1578275344000000,10.75,0.005,0,X'CAB02880A3FD45AF',0,0);
INSERT INTO "payments" VALUES(18267,1,-4898886666319204713,X'54303030303030303032',1578275693000000,28.18,0.005,0,X'0B3579A4A6143FB7',0,0);
INSERT INTO "payments" VALUES(18267,2,-1640310569988281503,X'54303030303030303033',1578287958000000,16.65,0.005,0,X'0B3579A4A6143FB7',0,0);
INSERT INTO "payments" VALUES(18267,3,429968064253272704,X'54303030303030303034',1578288243000000,16.87,0.005,0,X'3FC441ECC4690022',0,0);
INSERT INTO "payments" VALUES(18267,4,3095422763350671277,X'54303030303030303035',1578297235000000,15.0,0.005,0,X'3FC441ECC4690022',0,0);
INSERT INTO "payments" VALUES(18267,5,-9074878232146709853,X'54303030303030303036',1578300413000000,17.21,0.005,0,X'8A2A2605DCCA04E6',0,0);
INSERT INTO "payments" VALUES(18267,6,4561373192489560563,X'54303030303030303037',1578301911000000,74.1,0.005,1,X'0A4F8442DB389707',0,0);
INSERT INTO "payments" VALUES(18267,7,-4218407482090885669,X'54303030303030303038',1578303836000000,673.85,0.005,1,X'8A2A2605DCCA04E6',0,0);
INSERT INTO "payments" VALUES(18267,8,-2771579762628867939,X'54303030303030303039',1578305611000000,29.31,0.005,0,X'04D0B687D120CC74',0,0);
INSERT INTO "payments" VALUES(18267,9,729757097590425358,X'54303030303030303130',1578306772000000,28.68,0.005,0,X'7621495862DF4B3E',0,0);
CREATE TABLE people (
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	is_disabled BOOLEAN NOT NULL, 
	password_hash TEXT, 
	openid_subject TEXT, 
	invitation_hash TEXT, 
	invited_until BIGINT, 
	PRIMARY KEY (name)
);
INSERT INTO "people" VALUES('ana','admin',0,'$argon2id$v=19$m=65536,t=3,p=4$GzlpH3CaxaXrs7sBd+6AoA$bnYxQ5yhwymO6b3WBJPSW5P/IcVMhcNwypgvq/zvlTs',NULL,NULL,NULL);
CREATE TABLE processor_events (
	"key" TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	event TEXT NOT NULL, 
	paid_at BIGINT, 
	PRIMARY KEY ("key")
);
CREATE TABLE reservations (
	case_key BIGINT NOT NULL, 
	person TEXT NOT NULL, 
	until BIGINT NOT NULL, 
	PRIMARY KEY (case_key)
);
CREATE TABLE review_cases (
	"key" BIGINT NOT NULL, 
	payments INTEGER NOT NULL, 
	amount DOUBLE NOT NULL, 
	risk DOUBLE NOT NULL, 
	since BIGINT NOT NULL, 
	id_hash BIGINT NOT NULL, 
	probability DOUBLE NOT NULL, 
	title TEXT NOT NULL, 
	headline TEXT NOT NULL, 
	rule TEXT, 
	PRIMARY KEY ("key")
);
INSERT INTO "review_cases" VALUES(-1872148498751280502,1,673.85,3.36925,1578303836000000,-4218407482090885669,0.005,'C000002','the rule large','large');
CREATE TABLE reviews (
	number BIGINT NOT NULL, 
	day INTEGER NOT NULL, 
	id_hash BIGINT NOT NULL, 
	case_key BIGINT NOT NULL, 
	is_open BOOLEAN NOT NULL, 
	scored_at BIGINT NOT NULL, 
	amount DOUBLE NOT NULL, 
	probability DOUBLE NOT NULL, 
	risk DOUBLE NOT NULL, 
	title TEXT NOT NULL, 
	headline TEXT NOT NULL, 
	rule TEXT, 
	details TEXT NOT NULL, earlier_label SMALLINT, 
	PRIMARY KEY (number)
);
INSERT INTO "reviews" VALUES(6,18267,4561373192489560563,546968394113765130,0,1578301911000000,74.1,0.005,0.3705,'C000010','the rule large','large','{"why":"Decided by the rule large.","ensemble":"base-rate","risk":0.3705,"rule":"large","rule_hits":[["large",1,false]],"shares":[],"fields":{"card":"C000010","category":"groceries","channel":"chip","merchant":"M0000","distance_km":"1.5"}}',NULL);
INSERT INTO "reviews" VALUES(7,18267,-4218407482090885669,-1872148498751280502,1,1578303836000000,673.85,0.005,3.36925,'C000002','the rule large','large','{"why":"Decided by the rule large.","ensemble":"base-rate","risk":3.36925,"rule":"large","rule_hits":[["large",1,false]],"shares":[],"fields":{"card":"C000002","category":"electronics","channel":"online","merchant":"M0043","distance_km":null}}',NULL);
CREATE TABLE search_keys (
	day INTEGER NOT NULL, 
	"key" BIGINT NOT NULL, 
	number BIGINT NOT NULL, 
	PRIMARY KEY (day, "key", number)
)
 WITHOUT ROWID

;
INSERT INTO "search_keys" VALUES(18267,-9074878232146709853,5);
INSERT INTO "search_keys" VALUES(18267,-8688002543772131811,1);
INSERT INTO "search_keys" VALUES(18267,-8688002543772131811,2);
INSERT INTO "search_keys" VALUES(18267,-6983699069527647268,0);
INSERT INTO "search_keys" VALUES(18267,-4898886666319204713,1);
INSERT INTO "search_keys" VALUES(18267,-4218407482090885669,7);
INSERT INTO "search_keys" VALUES(18267,-3002249703839858276,5);
INSERT INTO "search_keys" VALUES(18267,-3002249703839858276,7);
INSERT INTO "search_keys" VALUES(18267,-2771579762628867939,8);
INSERT INTO "search_keys" VALUES(18267,-1640310569988281503,2);
INSERT INTO "search_keys" VALUES(18267,429968064253272704,3);
INSERT INTO "search_keys" VALUES(18267,729757097590425358,9);
INSERT INTO "search_keys" VALUES(18267,1016345063631194720,9);
INSERT INTO "search_keys" VALUES(18267,1319975622897659689,3);
INSERT INTO "search_keys" VALUES(18267,1319975622897659689,4);
INSERT INTO "search_keys" VALUES(18267,3095422763350671277,4);
INSERT INTO "search_keys" VALUES(18267,4018952263383442460,6);
INSERT INTO "search_keys" VALUES(18267,4561373192489560563,6);
INSERT INTO "search_keys" VALUES(18267,4875451095691502115,0);
INSERT INTO "search_keys" VALUES(18267,4944169265995086610,8);
INSERT INTO "search_keys" VALUES(18267,5391103208891654492,6);
INSERT INTO "search_keys" VALUES(18267,5391103208891654492,7);
CREATE TABLE sessions (
	token_hash TEXT NOT NULL, 
	person TEXT NOT NULL, 
	until BIGINT NOT NULL, 
	PRIMARY KEY (token_hash)
);
INSERT INTO "sessions" VALUES('5108f596418fd6593683f03d3b2f1f854f15ea10241f857fc144acdd5a61bf69','ana',1798835638277002);
CREATE TABLE sign_in_attempts (
	"key" TEXT NOT NULL, 
	failures INTEGER NOT NULL, 
	at BIGINT NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE spellings (
	"key" BIGINT NOT NULL, 
	text TEXT NOT NULL, 
	day INTEGER NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "spellings" VALUES(4018952263383442460,'C000010',18267);
INSERT INTO "spellings" VALUES(-3002249703839858276,'C000002',18267);
INSERT INTO "spellings" VALUES(-8457649545322843501,'groceries',18267);
INSERT INTO "spellings" VALUES(-4641729325875152068,'electronics',18267);
INSERT INTO "spellings" VALUES(-7602895422093422602,'chip',18267);
INSERT INTO "spellings" VALUES(-743573810462053083,'online',18267);
INSERT INTO "spellings" VALUES(-5447943285345355171,'M0000',18267);
INSERT INTO "spellings" VALUES(-8618931923237945634,'M0043',18267);
CREATE TABLE streamcs_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT streamcs_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "streamcs_version" VALUES('4');
CREATE TABLE verdicts (
	number INTEGER NOT NULL, 
	submission TEXT NOT NULL, 
	id_hash BIGINT NOT NULL, 
	id BLOB NOT NULL, 
	amount DOUBLE NOT NULL, 
	verdict TEXT NOT NULL, 
	note TEXT NOT NULL, 
	person TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	undone_by TEXT, 
	undone_at BIGINT, 
	PRIMARY KEY (number)
);
INSERT INTO "verdicts" VALUES(1,'7dd2111b9148fcddce09dae1ed06ef84',4561373192489560563,X'54303030303030303037',74.1,'fraud','Confirmed by phone.','ana',1798792438479720,NULL,NULL);
INSERT INTO "verdicts" VALUES(2,'4a42de4ce5655bbf9e88258fb21ff347',-4218407482090885669,X'54303030303030303038',673.85,'legitimate','A slip.','ana',1798792438598251,'ana',1798792438657389);
CREATE TABLE webhooks (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	type TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	body BLOB NOT NULL, 
	due_at BIGINT, 
	failing_since BIGINT, 
	trouble TEXT, 
	PRIMARY KEY (number)
);
CREATE INDEX verdicts_by_submission ON verdicts (submission);
CREATE INDEX verdicts_by_id ON verdicts (id_hash);
CREATE INDEX labels_by_time ON labels (at);
CREATE INDEX reviews_by_day ON reviews (day);
CREATE UNIQUE INDEX reviews_by_id ON reviews (id_hash);
CREATE INDEX reviews_by_case ON reviews (case_key, is_open);
CREATE INDEX review_cases_by_age ON review_cases (since, "key");
CREATE INDEX review_cases_by_rule ON review_cases (rule, risk);
CREATE INDEX review_cases_by_risk ON review_cases (risk, "key");
CREATE INDEX processor_events_by_time ON processor_events (at);
CREATE INDEX webhooks_by_subject ON webhooks (subject, at);
CREATE INDEX webhooks_by_turn ON webhooks (due_at);
COMMIT;
