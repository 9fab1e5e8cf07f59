/* Starts NVML and takes the prolog's readings of each card, with nothing around them. An answer is STATUS:VALUE.
 *
 *   ask-nvml FLAGS [PCI_ADDRESS]...
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { NO_SUCH_CALL = 13, UNCORRECTED = 1, SINCE_RESET = 0 };

static void *nvml;

static int lacking(void)
{
	return NO_SUCH_CALL;
}

static int (*call(const char *name))()
{
	void *found = dlsym(nvml, name);

	return found ? found : (void *)lacking;
}

static void identity(void *device)
{
	char pci[256], uuid[96] = "", name[96] = "";
	int minor = 0, capability[2] = { 0 }, mig[2] = { 0 }, status;

	printf(" pci=%d", call("nvmlDeviceGetPciInfo_v3")(device, pci));
	status = call("nvmlDeviceGetMinorNumber")(device, &minor);
	printf(" minor=%d:%d", status, minor);
	status = call("nvmlDeviceGetUUID")(device, uuid, sizeof uuid);
	printf(" uuid=%d:%s", status, uuid);
	status = call("nvmlDeviceGetName")(device, name, sizeof name);
	printf(" name=%d:%s", status, name);
	status = call("nvmlDeviceGetCudaComputeCapability")(device, &capability[0], &capability[1]);
	printf(" capability=%d:%d.%d", status, capability[0], capability[1]);
	status = call("nvmlDeviceGetMigMode")(device, &mig[0], &mig[1]);
	printf(" mig=%d:%d", status, mig[0]);
}

static void health(void *device)
{
	struct { unsigned id, scope; long long times[2]; int type, status; unsigned value[2]; } fields[] = {
		{ .id = 31 }, { .id = 144 }, { .id = 145 }, { .id = 230 },
	};
	struct { char cluster[16]; int status, clique; char state; } fabric = { 0 };
	struct { unsigned pid; unsigned long long bytes; } processes[8] = { 0 };
	unsigned long long errors = 0;
	unsigned count = 8;
	int status;

	status = call("nvmlDeviceGetTotalEccErrors")(device, UNCORRECTED, SINCE_RESET, &errors);
	printf(" ecc=%d:%llu", status, errors);
	printf(" fields=%d", call("nvmlDeviceGetFieldValues")(device, 4, fields));
	for (int index = 0; index < 4; index++)
		printf(" %u=%d:%u", fields[index].id, fields[index].status, fields[index].value[0]);
	status = call("nvmlDeviceGetGpuFabricInfo")(device, &fabric);
	printf(" fabric=%d:%d,%d", status, fabric.state, fabric.state == 3 ? fabric.status : 0);
	status = call("nvmlDeviceGetComputeRunningProcesses")(device, &count, processes);
	printf(" processes=%d:%u,%u,%llu", status, count, processes[0].pid, processes[0].bytes);
}

int main(int count, char **words)
{
	unsigned devices = 0;

	nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
	if (!nvml || count < 2) {
		fprintf(stderr, "%s\n", nvml ? "usage: ask-nvml FLAGS [PCI_ADDRESS]..." : dlerror());
		return 2;
	}
	int status = call("nvmlInitWithFlags")(atoi(words[1]));

	if (status) {
		printf("init=%d\n", status);
		return 1;
	}
	call("nvmlDeviceGetCount_v2")(&devices);
	printf("init=0 count=%u\n", devices);
	for (int index = 2; index < count; index++) {
		void *device;

		status = call("nvmlDeviceGetHandleByPciBusId_v2")(words[index], &device);
		printf("%s handle=%d", words[index], status);
		if (!status) {
			identity(device);
			health(device);
		}
		printf("\n");
	}
	return 0;
}
