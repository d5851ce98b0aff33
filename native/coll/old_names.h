/* Former names, for code that has not moved to the new ones. */
#define cr_offer cr_remote
#define cr_offer_kind cr_rendezvous_kind
#define cr_offer_address cr_expose
#define cr_read_offer cr_remote_read
#define cr_write_offer cr_remote_write
#define CR_POST_MORE CR_FLAG_MORE
#define CR_POST_PAIRS CR_FLAG_PAIRS
#define CR_POST_HEAP CR_FLAG_HEAP
#define CR_POST_PROCESS CR_FLAG_CMA
#define CR_POST_FIRST CR_FLAG_FIRST
#define CR_POST_DATA CR_FLAG_EAGER
#define CR_POST_OFFER CR_FLAG_RENDEZVOUS
#define cr_delivery cr_output_copy
